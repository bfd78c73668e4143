// Talking to the server, and building elements. Users' text only ever becomes text nodes.

export const byId = id => document.getElementById(id);
export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export async function ask(action, body = {}) {
  const response = await fetch(`api/${action}`, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  if (!response) throw new Error("The server has stopped, so that was not saved. Earlier labels are safe. Run crma label again.");
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function card(sample) {
  const images = Array.from({ length: sample.images }, (_, index) =>
    element("img", { src: `image/${sample.row}/${index}`, alt: "The sample to label" }));
  if (sample.has_sound) images.push(element("audio", { src: `sound/${sample.row}`, controls: true, preload: "none" }));
  const texts = sample.cells.filter(cell => cell.long).map(cell =>
    element("p", { className: "long", dir: "auto", title: cell.name }, cell.text));
  const cells = sample.cells.filter(cell => !cell.long).map(cell =>
    element("div", {}, element("dt", {}, cell.name), element("dd", {}, cell.text)));
  const guess = sample.prediction ? `Predicted: ${sample.prediction.text}` : "Random sample";
  const given = sample.answer === "" ? "Skipped" : `Your label: ${sample.answer}`;
  const made = element("article", { className: "card" },
    ...images, ...texts, element("dl", { tabIndex: -1 }, ...cells),
    element("p", { className: "soft" }, element("bdi", {}, sample.id), " · ", guess),
    sample.answer == null ? "" : element("p", { className: "given" }, given));
  made.dataset.row = sample.row;
  return made;
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// Each model's estimate and interval, against the labels that it had.
export function chart(every, width) {
  const height = 290, room = 70, points = every.slice(-Math.max(Math.floor(width / room), 2));
  const least = Math.min(...points.map(p => p.low)), most = Math.max(...points.map(p => p.high));
  const x = index => (index + 0.5) * width / points.length;
  const y = value => 58 + (most - value) / (most - least || 1) * (height - 130);
  const spoken = points.map(p => `${p.text} with ${counted(p.labels, "label")}`).join(", ");
  const svg = shape("svg", { width, height, role: "img", "aria-label": spoken });
  svg.append(shape("line", { class: "axis", x1: 0, x2: width, y1: height - 42, y2: height - 42 }));
  points.forEach((p, index) => svg.append(
    shape("line", { class: "interval", x1: x(index), x2: x(index), y1: y(p.low), y2: y(p.high) }),
    shape("text", { x: x(index), y: y(p.high) - 11 }, p.ends[1]),
    shape("text", { x: x(index), y: y(p.low) + 21 }, p.ends[0]),
    shape("text", { x: x(index), y: height - 24 }, p.labels.toLocaleString("en"))));
  svg.append(shape("polyline", { class: "trend", points: points.map((p, i) => `${x(i)},${y(p.value)}`).join(" ") }));
  points.forEach((p, index) => svg.append(
    shape("circle", { cx: x(index), cy: y(p.value), r: 4 }),
    shape("text", { class: "value", x: x(index), y: 18 }, p.text)));
  svg.append(shape("text", { x: width / 2, y: height - 4 }, "labels spent"));
  return svg;
}
