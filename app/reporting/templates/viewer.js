// The map viewer: panes that share one view, a locator, and the values at a place.
// `state` is all that the reader chose. It is kept in the history, and the controls are set from it.

class Viewer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.root = root;
    this.maps = JSON.parse(this.find("script").textContent);
    this.aspect = Number(root.style.getPropertyValue("--aspect"));
    this.panes = [...root.querySelectorAll(".pane")].map((pane) => new Pane(pane));
    this.state = history.state ?? { name: null, layers: [], overlays: {}, view: null };
    this.hitTest = document.createElement("canvas").getContext("2d");
    this.open().then(() => this.listen());
  }

  listen() {
    this.panes.forEach((pane, side) => {
      listenForGestures(pane.find(".frame"), this);
      pane.menu.onchange = () => {
        this.state.layers[side] = pane.menu.value;
        this.showLayers();
      };
    });
    this.find(".choice")?.addEventListener("change", (event) => {
      Object.assign(this.state, { name: this.maps[event.target.selectedIndex].name, view: null });
      this.open();
    });
    this.find(".zoom-in").onclick = () => this.zoom(2);
    this.find(".zoom-out").onclick = () => this.zoom(0.5);
    this.find(".reset").onclick = () => this.reset();
    for (const type of ["click", "change", "hashchange"]) {
      addEventListener(type, () => history.replaceState(this.state, ""));
    }
  }

  async open() {
    const chosen = () => this.maps.find((map) => map.name === this.state.name) ?? this.maps[0];
    const map = chosen();
    this.root.ariaBusy = true;
    await (map.unpacked ??= Promise.all(map.layers.map((layer) => unpack(map, layer))));
    if (map !== chosen()) return;
    this.map = map;
    if (this.find(".choice")) {
      this.find(".choice").selectedIndex = this.maps.indexOf(map);
      this.find(".about").textContent = map.about;
    }
    this.find(".resolution").textContent = map.step === 1
      ? `Every ${lengthText(map.pixelM)} pixel is shown.`
      : `Each ${lengthText(map.step * map.pixelM)} square shows one ${lengthText(map.pixelM)} pixel, from its middle.`;
    this.find(".switches").replaceChildren(...map.overlays.map((overlay) => this.switchOf(overlay)));
    this.showLocators();
    this.showLayers();
    this.point([0, 0]);
    this.root.ariaBusy = false;
  }

  isOn(overlay) {
    return this.state.overlays[overlay.style] ?? overlay.on;
  }

  switchOf(overlay) {
    const onchange = (event) => {
      this.state.overlays[overlay.style] = event.target.checked;
      this.showOverlays();
    };
    const box = element("input", { type: "checkbox", autocomplete: "off", checked: this.isOn(overlay), onchange });
    return element("label", {}, box, element("span", { className: `symbol ${overlay.style}` }), overlay.title);
  }

  showLayers() {
    const { layers } = this.map;
    this.panes.forEach((pane, side) => {
      pane.root.hidden = side > 0 && layers.length < 2;
      pane.show(this.map, layers.find((layer) => layer.title === this.state.layers[side]) ?? layers[side]);
    });
    this.showOverlays();
  }

  showOverlays() {
    for (const pane of this.panes) pane.showOverlays(this.map.overlays.filter((overlay) => this.isOn(overlay)));
    this.place();
  }

  // One locator shows the view within the map, and the other the map among the page's maps.
  showLocators() {
    const side = 1.04 * this.wholeWidth, sides = [side, side / this.aspect];
    const corner = sides.map((length, axis) => (this.map.size[axis] - length) / 2);
    this.find(".locator svg").setAttribute("viewBox", [...corner, ...sides].join(" "));
    this.find(".locator path").setAttribute("d", this.map.outline);
    const among = this.find(".among svg");
    if (!among) return;
    const middles = this.maps.map((map) => degreesAt(map, map.size[0] / 2, map.size[1] / 2));
    const current = middles[this.maps.indexOf(this.map)], narrowing = Math.cos((current[1] * Math.PI) / 180);
    const dot = ([lon, lat]) => `M${1000 * lon * narrowing} ${-1000 * lat}h0`;
    among.replaceChildren();
    const { x, y, width, height } = addShape(among, "path", { d: middles.map(dot).join("") }).getBBox();
    addShape(among, "path", { class: "current", d: dot(current) });
    among.setAttribute("viewBox", [x - 1, y - 1, width + 2, height + 2].join(" "));
  }

  // The view's centre and width, in the map's pixels.
  get view() {
    const [width, height] = this.map.size;
    return this.state.view ?? { x: width / 2, y: height / 2, width: this.wholeWidth };
  }

  get wholeWidth() {
    return 1.06 * Math.max(this.map.size[0], this.map.size[1] * this.aspect);
  }

  place() {
    const { x, y, width } = this.view, height = width / this.aspect;
    const box = { x: x - width / 2, y: y - height / 2, width, height };
    for (const pane of this.panes) pane.place(box);
    setAttributes(this.find(".locator rect"), box);
    this.showCursor();
  }

  showCursor() {
    for (const pane of this.cursor ? this.panes : []) pane.put(pane.find(".cursor"), ...this.cursor);
  }

  move(x, y, width) {
    this.state.view = { x: clamp(x, 0, this.map.size[0]), y: clamp(y, 0, this.map.size[1]), width };
    this.place();
  }

  // The place on the map that lies at a place in the frame.
  under([right, down]) {
    const { x, y, width } = this.view;
    return [x + right * width, y + (down * width) / this.aspect];
  }

  pan(right, down) {
    this.move(...this.under([right, down]), this.view.width);
  }

  // The land at the `fixed` place in the frame stays there.
  zoom(factor, fixed = [0, 0]) {
    const width = clamp(this.view.width / factor, 16 * this.map.step, this.wholeWidth);
    this.move(...this.under(fixed.map((share) => share * (1 - width / this.view.width))), width);
  }

  reset() {
    this.state.view = null;
    this.place();
  }

  // Give the values at a place in the frame, with the coordinates of the very pixel that holds them.
  point(place) {
    const { map } = this, under = this.under(place);
    if (under.some((value, axis) => value < 0 || value >= map.size[axis])) return;
    const cell = under.map((value) => Math.floor(value / map.step));
    this.cursor = cell.map((index, axis) => Math.min(index * map.step + (map.step >> 1), map.size[axis] - 1) + 0.5);
    const index = cell[1] * cellsOf(map)[0] + cell[0];
    const values = map.layers.filter((layer) => layer.code).map((layer) => [layer.title, valueText(layer, index)]);
    for (const overlay of map.overlays.filter((own) => own.names.length && this.isOn(own))) {
      overlay.shapes ??= overlay.paths.map((path) => new Path2D(path));
      const names = overlay.names.filter((_, own) => this.hitTest.isPointInPath(overlay.shapes[own], ...under, "evenodd"));
      if (names.length) values.push([overlay.title, names.slice(0, 3).join("; ")]);
    }
    const [degrees, metres] = placeText(map, ...this.cursor);
    this.find(".degrees").textContent = degrees;
    this.find(".metres").textContent = metres;
    this.find(".values").replaceChildren(...values.map(([title, text]) =>
      element("div", {}, element("dt", {}, title), element("dd", {}, text))));
    this.showCursor();
  }
}

for (const root of document.querySelectorAll(".viewer")) new Viewer(root);
