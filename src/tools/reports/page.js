"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const kernels = data.kernels.map((kernel, index) => ({ ...kernel, index }));
const isTimed = data.runs > 0;
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), -Infinity);
const short = (x) => String(Number(x.toPrecision(3)));
const megabytes = (bytes) => `${short(bytes / 1e6)} MB`;
const ratio = (a, b) => (b > 0 ? a / b : 0);

const COLOURS = {
  "cuda fp32": "#9cc3e6", "cuda tf32": "#9adbd6", "cuda fp16": "#a5d6a0", "cuda bf16": "#d3e08c",
  "cuda int8": "#c6b0e8", "cuda fp8": "#e0b0dc", "cpu fp32": "#f7c08a", "cpu bf16": "#f5df8a", "cpu int8": "#f2a3ad",
};
const classOf = (kernel) => `${kernel.device} ${kernel.precision}`.trim();
const colourOf = (kernel) => COLOURS[classOf(kernel)] ?? "#d4d4d4";

function add(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function describe() {
  document.title = byId("title").textContent = data.title;
  const parts = [
    `${kernels.length} kernels for ${data.architecture} in ${data.precision}`,
    `weights ${megabytes(data.weight_bytes)}`,
    `arena ${megabytes(data.arena_bytes)}`,
    isTimed ? `${short(data.ms)} ms, of which the roofline is ${short(data.roofline_ms)}` : "not timed",
  ];
  byId("summary").textContent = parts.join("; ");
  for (const [name, kernel] of new Map(kernels.map((each) => [classOf(each), each])))
    add(byId("legend"), "span", { class: "key" }, name).style.background = colourOf(kernel);
}

// A kernel stands in the row below its lowest producer. Edges that skip rows bow out to the left.
function drawGraph() {
  const [width, height, pitch, margin] = [270, 30, 42, 70];
  const counts = [];
  for (const kernel of kernels) {
    kernel.row = Math.max(0, largest(kernel.producers, (each) => kernels[each].row + 1));
    counts[kernel.row] = (counts[kernel.row] ?? 0) + 1;
    kernel.x = margin + (counts[kernel.row] - 1) * (width + 14);
    kernel.y = 8 + kernel.row * pitch;
  }
  const svg = byId("graph");
  svg.setAttribute("width", Math.max(0, largest(kernels, (each) => each.x)) + width + 10);
  svg.setAttribute("height", counts.length * pitch + 8);
  const edge = (from, to) => {
    const bow = Math.min(margin - 4, 10 + 7 * (to.row - from.row));
    if (to.row === from.row + 1) return `M${from.x + width / 2} ${from.y + height}L${to.x + width / 2} ${to.y}`;
    return `M${from.x} ${from.y + 20}C${from.x - bow} ${from.y + 20} ${to.x - bow} ${to.y + 10} ${to.x} ${to.y + 10}`;
  };
  const edges = kernels.flatMap((to) => to.producers.map((from) => edge(kernels[from], to)));
  add(svg, "path", { d: edges.join(""), fill: "none", stroke: "#777" });
  for (const kernel of kernels) {
    const { x, y, index } = kernel;
    add(svg, "rect", { x, y, width, height, rx: 4, fill: colourOf(kernel), "data-kernel": index });
    add(svg, "text", { x: x + 6, y: y + 12, "font-weight": "bold" }, `${kernel.kind} ${kernel.size}`.slice(0, 40));
    add(svg, "text", { x: x + 6, y: y + 25 }, kernel.sources.join(", ").slice(0, 42));
  }
}

function drawRoofline() {
  const svg = byId("roofline");
  const points = kernels.filter((each) => each.operations > 0 && each.bytes > 0 && each.ms > 0);
  if (points.length === 0) return add(svg, "text", { x: 0, y: 20 }, "This needs times: run castiron bench --report.");
  const intensity = (each) => Math.log10(each.operations / each.bytes);
  const rate = (each) => Math.log10(each.operations / each.ms / 1e6);
  const roofs = [...new Map(points.map((each) => [classOf(each), each]))].map(([name, kernel]) => {
    const { bytes_per_second: bytes, operations_per_second: rates } = data.peaks[kernel.device];
    return { name, slope: Math.log10(bytes / 1e9), top: Math.log10((rates[kernel.precision] ?? rates.fp32) / 1e9) };
  });
  const left = Math.floor(-Math.max(largest(points, (each) => -intensity(each)), largest(roofs, (each) => each.slope - each.top)));
  const right = Math.floor(Math.max(largest(points, intensity), largest(roofs, (each) => each.top - each.slope))) + 1;
  const low = Math.floor(-Math.max(largest(points, (each) => -rate(each)), largest(roofs, (each) => -each.slope - left)));
  const high = Math.max(largest(points, rate), largest(roofs, (each) => each.top)) + 0.3;
  const x = (power) => 56 + (530 * (power - left)) / (right - left);
  const y = (power) => 264 - (250 * (power - low)) / (high - low);
  for (let power = left; power <= right; ++power) {
    add(svg, "path", { d: `M${x(power)} 14V264`, stroke: "#e4e4e4" });
    add(svg, "text", { x: x(power), y: 278, "text-anchor": "middle" }, short(10 ** power));
  }
  for (let power = low; power <= high; ++power) {
    add(svg, "path", { d: `M56 ${y(power)}H586`, stroke: "#e4e4e4" });
    add(svg, "text", { x: 52, y: y(power) + 4, "text-anchor": "end" }, short(10 ** power));
  }
  add(svg, "text", { x: 320, y: 294, "text-anchor": "middle" }, "operations for each byte");
  add(svg, "text", { x: 56, y: 10 }, "Gop/s");
  for (const { name, slope, top } of roofs) {
    add(svg, "path", { d: `M56 ${y(slope + left)}L${x(top - slope)} ${y(top)}H586`, fill: "none", stroke: "#333" });
    add(svg, "text", { x: 586, y: y(top) - 4, "text-anchor": "end" }, name);
  }
  for (const each of points) {
    const place = { cx: x(intensity(each)), cy: y(rate(each)), r: 3 + 14 * Math.sqrt(ratio(each.ms, data.ms)) };
    add(svg, "circle", { ...place, fill: colourOf(each), stroke: "#555", opacity: 0.85, "data-kernel": each.index });
  }
}

function drawMemory() {
  const svg = byId("memory");
  const peak = Math.max(0, largest(kernels, (each) => each.live_bytes));
  const width = 530 / kernels.length;
  for (const each of kernels) {
    const height = 1 + 155 * ratio(each.live_bytes, peak);
    const place = { x: 56 + each.index * width, y: 170 - height, width: Math.max(width * 0.9, 0.5), height };
    add(svg, "rect", { ...place, fill: colourOf(each), "data-kernel": each.index });
  }
  add(svg, "path", { d: "M56 14V170H586", fill: "none", stroke: "#777" });
  add(svg, "text", { x: 56, y: 10 }, `at most ${megabytes(peak)}`);
  add(svg, "text", { x: 320, y: 185, "text-anchor": "middle" }, "kernels in the order of the run");
}

const percent = (x) => `${(100 * x).toFixed(1)}%`;
const COLUMNS = [
  { title: "#", width: 44, value: (each) => each.index, text: String },
  { title: "\u00b5s", width: 64, timed: true, value: (each) => 1000 * each.ms, text: (x) => x.toFixed(1) },
  { title: "Share", width: 58, timed: true, value: (each) => ratio(each.ms, data.ms), text: percent },
  { title: "Of roof", width: 66, timed: true, value: (each) => ratio(each.roofline_ms, each.ms), text: percent },
  { title: "Mop", width: 60, value: (each) => each.operations / 1e6, text: short },
  { title: "MB", width: 60, value: (each) => each.bytes / 1e6, text: short },
  { title: "Kernel", width: 140, value: (each) => `${each.kind} ${classOf(each)}` },
  { title: "Tactic", width: 190, value: (each) => each.tactic },
  { title: "Size", width: 210, value: (each) => each.size },
  { title: "Nodes", value: (each) => each.sources.join(", ") },
].filter((column) => isTimed || !column.timed);

function drawTable() {
  for (const kernel of kernels) {
    kernel.line = add(byId("rows"), "tr", { "data-kernel": kernel.index });
    for (const { value, text } of COLUMNS)
      add(kernel.line, "td", text ? { class: "number" } : {}, (text ?? String)(value(kernel)));
  }
  for (const { title, width, value, text } of COLUMNS) {
    const cell = add(byId("head"), "th", text ? { class: "number" } : {});
    if (width) cell.style.width = `${width}px`;
    add(cell, "button", {}, title).onclick = () => {
      const falls = cell.ariaSort ? cell.ariaSort === "ascending" : Boolean(text);
      for (const other of byId("head").children) other.ariaSort = null;
      cell.ariaSort = falls ? "descending" : "ascending";
      const compare = (a, b) => (value(a) > value(b)) - (value(a) < value(b));
      const sorted = [...kernels].sort((a, b) => (falls ? compare(b, a) : compare(a, b)));
      byId("rows").replaceChildren();
      for (const each of sorted) byId("rows").append(each.line);
    };
  }
  byId("filter").oninput = () => {
    const wanted = byId("filter").value.toLowerCase();
    for (const each of kernels) each.line.hidden = !each.line.textContent.toLowerCase().includes(wanted);
  };
}

function choose(event) {
  const kernel = kernels[event.target.closest("[data-kernel]")?.dataset.kernel];
  if (!kernel) return;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`[data-kernel="${kernel.index}"]`)) element.classList.add("chosen");
  if (!event.target.closest("#graph")) byId("graph").parentNode.scrollTo(kernel.x - 70, kernel.y - 260);
  if (!event.target.closest("#rows")) kernel.line.closest(".pane").scrollTop = kernel.line.offsetTop - 260;
  const time = isTimed ? `, ${(1000 * kernel.ms).toFixed(1)} \u00b5s` : "";
  byId("details").textContent =
    `#${kernel.index} ${kernel.kind} ${kernel.size} on ${classOf(kernel)}, by ${kernel.tactic}${time}\n` +
    kernel.sources.join(", ");
}

describe();
drawGraph();
drawRoofline();
drawMemory();
drawTable();
document.addEventListener("click", choose);
