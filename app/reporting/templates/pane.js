// One frame of a viewer, with its menu and legend.
// All in the frame is placed in shares of it, and its shape is fixed, so the scale bar is true at any size.

class Pane {
  constructor(root) {
    this.root = root;
    this.find = (selector) => root.querySelector(selector);
    this.menu = this.find("select");
  }

  show(map, layer) {
    this.map = map;
    this.layer = layer;
    this.menu.replaceChildren(...map.layers.map((own) => new Option(own.title, own.title, false, own === layer)));
    this.menu.hidden = !layer;
    this.find(".ground path").setAttribute("d", map.ground);
    this.find(".legend").replaceChildren(...(layer ? legendOf(layer) : []));
    paint(this.find("canvas"), map, layer);
  }

  showOverlays(overlays) {
    const svg = this.find(".overlays");
    svg.replaceChildren();
    for (const { style, paths } of overlays) {
      const group = addShape(svg, "g", { class: style }), d = paths.join("");
      addShape(group, "path", { class: "halo", d });
      addShape(group, "path", { d });
    }
    this.labels = overlays.flatMap((overlay) => overlay.labels ?? []);
  }

  // Put an element at a place on the map.
  put(target, x, y) {
    const { box } = this;
    Object.assign(target.style, { left: percent((x - box.x) / box.width), top: percent((y - box.y) / box.height) });
    return target;
  }

  // Show a box of the map, given in its pixels.
  place(box) {
    const { map } = this, canvas = this.find("canvas");
    this.box = box;
    for (const svg of this.root.querySelectorAll("svg")) {
      svg.setAttribute("viewBox", [box.x, box.y, box.width, box.height].join(" "));
    }
    const [width, height] = this.layer?.size ?? cellsOf(map).map((cells) => cells * map.step);
    Object.assign(this.put(canvas, 0, 0).style, { width: percent(width / box.width), height: percent(height / box.height) });
    canvas.classList.toggle("enlarged", canvas.offsetWidth > 1.5 * canvas.width);

    const metres = roundBelow((box.width * map.groundM) / 4);
    this.find(".scale").style.width = percent(metres / map.groundM / box.width);
    this.find(".scale").textContent = lengthText(metres);

    const ticks = ["left", "top"].flatMap((side, axis) => ticksAlong(map, box, axis).map(([share, text]) =>
      element("span", { className: axis ? "latitude" : "longitude", style: `${side}: ${percent(share)}` }, text)));
    const labels = this.labels.map(([text, x, y]) => this.put(element("span", { className: "rank" }, text), x, y));
    this.find(".labels").replaceChildren(...ticks, ...labels);
  }
}
