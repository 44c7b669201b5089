// Lines coloured by level. A view puts the scene's (x, y) at the top left of a canvas of
// `width` by `height`, with `scale` screen pixels to a scene pixel.

// Lightness rises all along the ramp, so it reads with any colour vision.
const RAMP = [[106, 60, 220], [185, 60, 170], [238, 105, 95], [253, 175, 50], [245, 250, 70]];
const SHADES = 32;
const CASING = "#10131a";
const VERTICES_A_STEP = 12000;

function colourOf(share) {
  const position = share * (RAMP.length - 1);
  const stop = Math.min(Math.floor(position), RAMP.length - 2);
  const mixed = RAMP[stop].map((low, band) => low + (RAMP[stop + 1][band] - low) * (position - stop));
  return `rgb(${mixed.map(Math.round)})`;
}

const COLOURS = Array.from({ length: SHADES }, (_, shade) => colourOf(shade / (SHADES - 1)));

function decode(base64, Type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Type(bytes.buffer);
}

class Network {
  constructor({ points, sizes, levels }, categories) {
    this.points = decode(points, Float32Array);
    this.colours = categories.length ? categories : COLOURS;
    this.shades = decode(levels, Uint8Array).map((level) => (categories.length ? level : (level * SHADES) >> 8));
    this.starts = new Uint32Array(this.shades.length + 1);
    decode(sizes, Uint32Array).forEach((size, line) => {
      this.starts[line + 1] = this.starts[line] + 2 * size;
    });
  }

  // Yields after each step of work, so that the caller can let the browser breathe.
  *draw(context, view) {
    const lines = this.linesIn(view);
    // Where lines crowd they would hide the imagery, and hairlines are far faster to draw.
    const crowded = lines.length > 4000;
    const width = crowded ? 1 / devicePixelRatio : Math.min(1.3 + 0.6 * view.scale, 4);
    context.lineCap = context.lineJoin = "round";
    if (!crowded) yield* this.stroke(context, view, lines, width + 1.4, () => CASING);
    yield* this.stroke(context, view, lines, width, (line) => this.colours[this.shades[line]]);
  }

  linesIn({ x, y, width, height, scale }) {
    const { points, starts } = this;
    const right = x + width / scale, bottom = y + height / scale;
    const lines = [];
    for (let line = 0; line < this.shades.length; line++) {
      // A line is hidden if all its vertices are beyond the same side.
      let beyond = 15;
      for (let i = starts[line]; beyond && i < starts[line + 1]; i += 2) {
        const column = points[i], row = points[i + 1];
        beyond &= (column < x) | ((column > right) << 1) | ((row < y) << 2) | ((row > bottom) << 3);
      }
      if (!beyond) lines.push(line);
    }
    return lines;
  }

  *stroke(context, { x, y, scale }, lines, width, colourOfLine) {
    const { points, starts } = this;
    // Gives a hairline far shorter than a screen pixel something to show.
    const nudge = width <= 1 ? 0.5 : 0;
    let work = 0;
    context.lineWidth = width;
    for (let next = 0; next < lines.length; ) {
      const colour = colourOfLine(lines[next]);
      context.strokeStyle = colour;
      context.beginPath();
      do {
        const start = starts[lines[next]], end = starts[lines[next] + 1];
        context.moveTo((points[start] - x) * scale - nudge, (points[start + 1] - y) * scale);
        for (let i = start + 2; i < end; i += 2) {
          context.lineTo((points[i] - x) * scale, (points[i + 1] - y) * scale);
        }
        work += (end - start) / 2;
      } while (++next < lines.length && work < VERTICES_A_STEP && colourOfLine(lines[next]) === colour);
      context.stroke();
      if (work >= VERTICES_A_STEP) {
        work = 0;
        yield;
      }
    }
  }
}
