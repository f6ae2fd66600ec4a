// Make elements. Children that are text stay text.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

// Takes its namespace from the SVG element that it is added to.
function addShape(parent, tag, attributes) {
  return parent.appendChild(setAttributes(document.createElementNS(parent.namespaceURI, tag), attributes));
}

const percent = (share) => `${100 * share}%`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
