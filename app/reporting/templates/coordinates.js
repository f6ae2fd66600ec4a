// Turn places on a map, in its pixels from the north-west corner, into degrees, metres and their labels.

// Interpolate between the nodes whose longitude and latitude the map lists.
function degreesAt(map, x, y) {
  const last = map.lon.length - 1;
  const [across, down] = [x, y].map((place, axis) => (place / map.size[axis]) * last);
  const [column, row] = [across, down].map((place) => clamp(Math.floor(place), 0, last - 1));
  const between = (from, to, share) => from + (to - from) * share;
  const along = (nodes) => between(nodes[column], nodes[column + 1], across - column);
  return [map.lon, map.lat].map((nodes) => between(along(nodes[row]), along(nodes[row + 1]), down - row));
}

// `axis` is 0 for a longitude and 1 for a latitude.
function degreesText(value, axis, decimals) {
  const angle = ((value + 540) % 360) - 180;
  return `${Math.abs(angle).toFixed(decimals)}° ${["EW", "NS"][axis][Number(angle < 0)]}`;
}

function placeText(map, x, y) {
  const [lon, lat] = degreesAt(map, x, y), [west, north] = map.corner;
  const metres = [west + x * map.pixelM, north - y * map.pixelM].map((value) => Math.round(value));
  return [`${degreesText(lat, 1, 4)}, ${degreesText(lon, 0, 4)}`, `x ${metres[0]}, y ${metres[1]} (${map.crs})`];
}

// The largest 1, 2 or 5 times a power of ten that is within a limit.
function roundBelow(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * ([5, 2].find((factor) => factor * power <= limit) ?? 1);
}

function lengthText(metres) {
  return metres < 1000 ? `${Number(metres.toFixed(1))} m` : `${metres / 1000} km`;
}

// Round longitudes along a view's top edge, or latitudes along its left, each with its share of that edge.
function ticksAlong(map, box, axis) {
  const PIECES = 50, ticks = [];
  const at = (share) => degreesAt(map, box.x + !axis * share * box.width, box.y + axis * share * box.height)[axis];
  const step = roundBelow(Math.abs(at(1) - at(0)) / 2), decimals = clamp(-Math.floor(Math.log10(step)), 0, 6);
  for (let piece = 4; piece < PIECES - 8; piece++) {
    const from = at(piece / PIECES), to = at((piece + 1) / PIECES);
    const value = Math.floor(Math.max(from, to) / step) * step;
    if (value <= Math.min(from, to)) continue;
    ticks.push([(piece + (value - from) / (to - from)) / PIECES, degreesText(value, axis, decimals)]);
  }
  return ticks;
}
