// Unpack, paint and explain a map's layers. Values come from the stored numbers, never from a colour.

const NO_VALUE = "#d5d8dc";
const MOST_KEYS = 40;

const cellsOf = (map) => map.size.map((side) => Math.ceil(side / map.step));
const rgb = (colour) => [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));

// Give a layer its `image`, or `code(cell)`, which is 0 where it has no value.
async function unpack(map, layer) {
  if (layer.picture) {
    layer.image = element("img", { src: layer.picture });
    return layer.image.decode();
  }
  const text = atob(layer.codes), packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const [columns, rows] = cellsOf(map), count = columns * rows;
  layer.code = (cell) => {
    let code = 0;
    for (let index = bytes.length - count + cell; index >= 0; index -= count) code = 256 * code + bytes[index];
    return code;
  };
}

const scoreOf = (layer, code) => (code + layer.offset) / 10 ** layer.ramp.decimals;

function valueText(layer, cell) {
  const code = layer.code(cell);
  if (!code) return "no value";
  return layer.key ? layer.key[code - 1][0] : scoreOf(layer, code).toFixed(layer.ramp.decimals);
}

function colourOf(layer, code) {
  if (layer.key) return rgb(layer.key[code - 1][1]);
  const { colours, low, high } = layer.ramp;
  const place = clamp((scoreOf(layer, code) - low) / (high - low || 1), 0, 1) * (colours.length - 1);
  const [from, to] = [Math.floor(place), Math.ceil(place)].map((index) => rgb(colours[index]));
  return from.map((value, channel) => value + (to[channel] - value) * (place % 1));
}

function paint(canvas, map, layer) {
  const context = canvas.getContext("2d");
  [canvas.width, canvas.height] = layer?.image ? [layer.image.width, layer.image.height] : cellsOf(map);
  if (layer?.image) context.drawImage(layer.image, 0, 0);
  if (!layer?.code) return;
  const picture = context.createImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(picture.data.buffer), known = new Map([[0, 0]]);
  for (let cell = 0; cell < pixels.length; cell++) {
    const code = layer.code(cell);
    if (!known.has(code)) known.set(code, new Uint32Array(Uint8Array.of(...colourOf(layer, code), 255).buffer)[0]);
    pixels[cell] = known.get(code);
  }
  context.putImageData(picture, 0, 0);
}

function swatch([name, colour]) {
  return element("span", { className: "swatch", style: `--colour: ${colour}` }, name);
}

function legendOf(layer) {
  const parts = (layer.key ?? []).slice(0, MOST_KEYS).map(swatch), notes = [layer.note];
  if (layer.key?.length > MOST_KEYS) notes.push("Point at the map to name the other classes.");
  if (layer.ramp) {
    const { colours, low, high, ends, decimals } = layer.ramp;
    const [from, to, least, most] = [low, high, ...ends].map((value) => value.toFixed(decimals));
    const ramp = element("span", { className: "ramp", style: `background: linear-gradient(90deg, ${colours})` });
    parts.push(element("span", { className: "range" }, `≤ ${from}`, ramp, `≥ ${to}`));
    notes.unshift(`Values run from ${least} to ${most}.`);
  }
  return [...parts, swatch(["no value", NO_VALUE]), element("p", { className: "note" }, notes.join(" "))];
}
