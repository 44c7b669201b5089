// The map. Imagery is drawn on every frame. The network is drawn off screen, over several frames
// if it is large, and until that ends the last drawing of it is stretched to fit.

const LARGEST_SCALE = 16;
const SETTLE_MS = 120;
// A close-up takes over from the overview once it is this many screen pixels across.
const DETAIL_SIDE = 96;
const OVERLAY_OPACITY = 0.6;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function onScreen(box, { x, y, scale }) {
  return [(box.x - x) * scale, (box.y - y) * scale, box.width * scale, box.height * scale];
}

function blankContext(canvas, { width, height }) {
  canvas.width = Math.max(Math.round(width * devicePixelRatio), 1);
  canvas.height = Math.max(Math.round(height * devicePixelRatio), 1);
  const context = canvas.getContext("2d");
  context.scale(canvas.width / width, canvas.height / height);
  return context;
}

// Only the part in view: a country at full zoom is too wide for a canvas's 32-bit coordinates.
function drawPicture(context, image, box, view) {
  if (!image) return;
  const [left, top, width, height] = onScreen(box, view);
  const across = width / image.naturalWidth, down = height / image.naturalHeight;
  const x = Math.max(Math.floor(-left / across) - 1, 0);
  const y = Math.max(Math.floor(-top / down) - 1, 0);
  const columns = Math.min(Math.ceil(view.width / across) + 3, image.naturalWidth - x);
  const rows = Math.min(Math.ceil(view.height / down) + 3, image.naturalHeight - y);
  if (columns <= 0 || rows <= 0) return;
  context.drawImage(
    image, x, y, columns, rows,
    left + x * across, top + y * down, Math.max(columns * across, 1), Math.max(rows * down, 1),
  );
}

function drawRasters(context, { backdrop, overlay, box }, view, opacity) {
  drawPicture(context, backdrop, box, view);
  context.save();
  context.globalAlpha = backdrop ? opacity : Math.ceil(opacity);
  context.imageSmoothingEnabled = false;
  drawPicture(context, overlay, box, view);
  context.restore();
}

class SceneMap {
  // `whole` and each close-up have a box and a network, and may have a backdrop and an overlay.
  constructor(canvas, whole, closeUps, onMove) {
    Object.assign(this, { canvas, whole, closeUps, onMove });
    this.shown = { network: true, marks: true };
    this.fit();
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  scaleToFit(box) {
    return 0.96 * Math.min(this.canvas.clientWidth / box.width, this.canvas.clientHeight / box.height);
  }

  fit(box = this.whole.box) {
    this.look(box.x + box.width / 2, box.y + box.height / 2, this.scaleToFit(box));
  }

  resize() {
    this.look(...this.centre, this.view.scale);
  }

  pan(right, down) {
    const { scale } = this.view;
    this.look(this.centre[0] - right / scale, this.centre[1] - down / scale, scale);
  }

  // The ground under the screen point (x, y) stays there.
  zoom(factor, x = this.view.width / 2, y = this.view.height / 2) {
    const { width, height, scale } = this.view;
    const next = this.allowed(scale * factor);
    const shift = 1 / scale - 1 / next;
    this.look(this.centre[0] + (x - width / 2) * shift, this.centre[1] + (y - height / 2) * shift, next);
  }

  show(layer, isShown) {
    this.shown[layer] = isShown;
    this.paint();
  }

  allowed(scale) {
    const fitted = this.scaleToFit(this.whole.box);
    return clamp(scale, fitted / 2, Math.max(LARGEST_SCALE, fitted));
  }

  look(x, y, wanted) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const scale = this.allowed(wanted);
    this.centre = [clamp(x, 0, this.whole.box.width), clamp(y, 0, this.whole.box.height)];
    this.view = {
      x: this.centre[0] - width / 2 / scale, y: this.centre[1] - height / 2 / scale, width, height, scale,
    };
    this.onMove(this.view);
    this.canvas.ariaBusy = "true";
    cancelAnimationFrame(this.frame);
    clearTimeout(this.timer);
    this.frame = requestAnimationFrame(() => {
      const steps = this.drawNetwork(this.view);
      if (this.whole.network.points.length < VERTICES_A_STEP) return this.advance(steps);
      this.paint();
      this.timer = setTimeout(() => this.advance(steps), SETTLE_MS);
    });
  }

  advance(steps) {
    if (steps.next().done) {
      this.paint();
      this.canvas.ariaBusy = "false";
    } else {
      this.frame = requestAnimationFrame(() => this.advance(steps));
    }
  }

  *drawNetwork(view) {
    const canvas = this.spare ?? document.createElement("canvas");
    const context = blankContext(canvas, view);
    yield* this.whole.network.draw(context, view);
    for (const { box, network } of this.detailed(view)) {
      context.save();
      context.beginPath();
      context.rect(...onScreen(box, view));
      context.clip();
      context.clearRect(0, 0, view.width, view.height);
      yield* network.draw(context, view);
      context.restore();
    }
    const box = { x: view.x, y: view.y, width: view.width / view.scale, height: view.height / view.scale };
    this.spare = this.drawing?.canvas;
    this.drawing = { canvas, box };
  }

  detailed(view) {
    return this.closeUps.filter(({ box }) => Math.max(box.width, box.height) * view.scale >= DETAIL_SIDE);
  }

  paint() {
    const { view, drawing, shown } = this;
    const context = blankContext(this.canvas, view);
    const opacity = shown.network ? OVERLAY_OPACITY : 0;
    for (const layer of [this.whole, ...this.detailed(view)]) drawRasters(context, layer, view, opacity);
    if (shown.network && drawing) context.drawImage(drawing.canvas, ...onScreen(drawing.box, view));
    if (shown.marks) this.closeUps.forEach(({ box }, index) => drawMark(context, onScreen(box, view), index + 1));
  }
}

function drawMark(context, [left, top, width, height], number) {
  context.strokeStyle = context.fillStyle = "#fff";
  context.lineWidth = 1.5;
  context.strokeRect(left, top, width, height);
  context.fillRect(left, top, 18, 18);
  context.fillStyle = CASING;
  context.font = "bold 12px system-ui, sans-serif";
  context.textAlign = "center";
  context.fillText(number, left + 9, top + 13.5);
}
