// Drive a viewer by mouse, keyboard and touch. One finger, and the wheel before a click, scroll the page.
// Places are shares of the frame's width and height, from its centre.

function listenForGestures(frame, viewer) {
  const placeOf = ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    return [(clientX - box.left) / box.width - 0.5, (clientY - box.top) / box.height - 0.5];
  };
  const drag = (from, to) => viewer.pan(from[0] - to[0], from[1] - to[1]);

  let held;
  frame.onpointerdown = (event) => {
    held = placeOf(event);
    if (event.pointerType !== "touch") frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    if (frame.hasPointerCapture(event.pointerId)) drag(held, (held = placeOf(event)));
    viewer.point(placeOf(event));
  };
  frame.onclick = (event) => viewer.point(placeOf(event));
  frame.ondblclick = (event) => viewer.zoom(2, placeOf(event));
  frame.addEventListener("wheel", (event) => {
    if (document.activeElement !== frame && !event.ctrlKey) return;
    event.preventDefault();
    viewer.zoom(Math.exp(-event.deltaY / 400), placeOf(event));
  }, { passive: false });

  let pinch;
  const onTouch = (event) => {
    const before = pinch;
    pinch = undefined;
    if (event.touches.length !== 2) return;
    if (event.cancelable) event.preventDefault();
    const [a, b] = [...event.touches].map(placeOf);
    pinch = { middle: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], span: Math.hypot(a[0] - b[0], a[1] - b[1]) };
    if (event.type !== "touchmove" || !before?.span) return;
    drag(before.middle, pinch.middle);
    viewer.zoom(pinch.span / before.span, pinch.middle);
  };
  for (const type of ["touchstart", "touchmove"]) frame.addEventListener(type, onTouch, { passive: false });

  const keys = {
    ArrowLeft: (step) => viewer.pan(-step, 0),
    ArrowRight: (step) => viewer.pan(step, 0),
    ArrowUp: (step) => viewer.pan(0, -step),
    ArrowDown: (step) => viewer.pan(0, step),
    "+": () => viewer.zoom(2),
    "=": () => viewer.zoom(2),
    "-": () => viewer.zoom(0.5),
    0: () => viewer.reset(),
  };
  frame.onkeydown = (event) => {
    if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key](event.shiftKey ? 0.01 : 0.1);
    viewer.point([0, 0]);
  };
}
