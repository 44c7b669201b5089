// Connects the page's elements to the scene.

const LONGEST_SCALE_BAR = 120;
const PANEL_SIDE = 620;

const find = (selector) => document.querySelector(selector);
const scene = JSON.parse(find("#scene").textContent);
const layerOf = (packed, element) => ({
  box: packed.box,
  backdrop: element.querySelector(".backdrop"),
  overlay: element.querySelector(".overlay"),
  network: new Network(packed, scene.colours),
});

function showScale({ scale }) {
  const longest = (LONGEST_SCALE_BAR * scene.resolution) / scale;
  const power = 10 ** Math.floor(Math.log10(longest));
  const metres = power * ([5, 2].find((step) => step * power <= longest) ?? 1);
  find("#scale span").textContent = metres < 1000 ? `${+metres.toPrecision(1)} m` : `${metres / 1000} km`;
  find("#scale div").style.width = `${(metres / scene.resolution) * scale}px`;
}

function drawPanel(canvas, layer) {
  const { x, y, width, height } = layer.box;
  const scale = PANEL_SIDE / Math.max(width, height);
  const view = { x, y, width: width * scale, height: height * scale, scale };
  const context = blankContext(canvas, view);
  drawRasters(context, layer, view, OVERLAY_OPACITY);
  Array.from(layer.network.draw(context, view));
}

function start() {
  const sections = [...document.querySelectorAll(".close-up")];
  const closeUps = sections.map((section, index) => layerOf(scene.closeUps[index], section));
  const map = new SceneMap(find("#map"), layerOf(scene.whole, find("#viewer")), closeUps, showScale);

  followPointers(map);
  followKeys(map, () => find("#show-network").click());
  find("#zoom-in").addEventListener("click", () => map.zoom(2));
  find("#zoom-out").addEventListener("click", () => map.zoom(1 / 2));
  find("#zoom-fit").addEventListener("click", () => map.fit());
  for (const layer of ["network", "marks"]) {
    find(`#show-${layer}`)?.addEventListener("change", ({ target }) => map.show(layer, target.checked));
  }
  find("#legend div")?.style.setProperty("background", `linear-gradient(to right, ${COLOURS})`);

  sections.forEach((section, index) => {
    drawPanel(section.querySelector("canvas"), closeUps[index]);
    section.querySelector("button").addEventListener("click", () => {
      map.fit(closeUps[index].box);
      map.canvas.scrollIntoView({ block: "center" });
      map.canvas.focus();
    });
  });
}

addEventListener("load", start);
