// Mouse, touch and keyboard.

const PAN_STEP = 80;

function followPointers(map) {
  const { canvas } = map;
  const pointers = new Map();
  const grip = () => {
    const [a, b = a] = pointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, spread: Math.hypot(a.x - b.x, a.y - b.y) };
  };
  const place = (event) => pointers.set(event.pointerId, { x: event.offsetX, y: event.offsetY });

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    place(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = grip();
    place(event);
    const after = grip();
    map.pan(after.x - before.x, after.y - before.y);
    if (before.spread && after.spread) map.zoom(after.spread / before.spread, after.x, after.y);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, (event) => pointers.delete(event.pointerId));
  }
  canvas.addEventListener("dblclick", (event) => map.zoom(2, event.offsetX, event.offsetY));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 40);
    map.zoom(2 ** (-pixels / 240), event.offsetX, event.offsetY);
  }, { passive: false });
}

function followKeys(map, toggleNetwork) {
  const actions = {
    ArrowLeft: () => map.pan(PAN_STEP, 0),
    ArrowRight: () => map.pan(-PAN_STEP, 0),
    ArrowUp: () => map.pan(0, PAN_STEP),
    ArrowDown: () => map.pan(0, -PAN_STEP),
    "+": () => map.zoom(2),
    "=": () => map.zoom(2),
    "-": () => map.zoom(1 / 2),
    0: () => map.fit(),
    n: toggleNetwork,
    N: toggleNetwork,
  };
  map.canvas.parentElement.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });
}
