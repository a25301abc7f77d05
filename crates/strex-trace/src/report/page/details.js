// Shows the details of a *spot*: an event on one of the charts and, on the map, an item.
// Text from the trace only ever goes into `textContent`.

const tip = $("tip");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** `event` must have a sample. */
function describeEvent(event) {
  const at = (steps) => steps.findLast(([from]) => from <= event)?.[1] ?? 0;
  const name = event === data.peak ? ", the peak" : "";
  const live = size(liveAt(sampleAt(event)));
  const lines = [`Event ${count(event + 1)}${name}`, `Live${event > stop ? ", without a limit" : ""}: ${live}`];
  if (refusals.has(event)) lines.push(`Not granted: ${size(refusals.get(event))}`);
  if (event <= stop) lines.push(`Reserved: ${size(at(series.reserved))}`);
  if (series.recorded.length) lines.push(`PyTorch reserved: ${size(at(series.recorded))}`);
  return { lines };
}

const exactly = (bytes) => (bytes < 1024 ? size(bytes) : `${size(bytes)} (${count(bytes)} bytes)`);

function describeBlock({ i, t0, t1, low }) {
  const end = t1 < mapEnd ? `until ${count(t1 + 1)}` : `to the ${data.request ? "failure" : "end"}`;
  const stream = data.streams.length > 1 ? `, on stream ${data.streams[blocks.stream[i]] ?? "?"}` : "";
  const life = wasRefused(i)
    ? `Not granted in the recorded run, at event ${count(t0 + 1)}. The replay makes room for it.`
    : `Live from event ${count(t0 + 1)} ${end}`;
  const lines = [exactly(blocks.bytes[i]), life, `At address ${size(low)}${stream}`];
  if (blocks.padding[i]) lines.push(`Its block wastes another ${size(blocks.padding[i] * UNIT)}`);
  return { lines, label: blocks.label[i] };
}

function describeHole({ t0, low, high }) {
  const where = `At address ${size(low)}, at event ${count(t0 + 1)}`;
  if (!isComplete(t0)) {
    return { lines: ["Free, or small blocks", "This trace is too long for the page to tell which.", where] };
  }
  return { lines: [`A hole of ${size(high - low)}`, "Reserved but free", where] };
}

function describeRequest() {
  const { bytes, label, largest_hole: hole } = data.request;
  const room = hole ? `The largest hole was ${size(hole)}` : "There was no hole";
  return { lines: [`Not granted: ${size(bytes)}`, `Asked for at event ${count(stop + 1)}`, room], label };
}

function describe({ canvas, event, item }) {
  if (canvas === timeline) return describeEvent(event);
  if (!item) return { lines: [`Event ${count(event + 1)}`, "Nothing is reserved."] };
  return { block: describeBlock, hole: describeHole, request: describeRequest }[item.kind](item);
}

/** A label's summary and, once the details are pinned, its stack. */
function labelElements(label, isPinned) {
  const [numbers, own] = data.labels[label];
  const [summary, ...frames] = numbers.map((number) => data.lines[number]);
  if (summary === undefined) return [];
  const name = element("div", summary, "label");
  if (!frames.length) return [name];
  if (!isPinned) return [name, element("div", "Click for the stack", "faint")];
  const [details, stack] = [element("details", ""), element("ol", "", "stack")];
  stack.append(...frames.map((frame, k) => element("li", frame, k + 1 === own ? "own" : "")));
  details.append(element("summary", "Stack"), stack);
  return [name, details];
}

/** Lays an element over a box of a canvas's pixels. */
function cover(overlay, canvas, [x0, y0, x1, y1]) {
  const [left, top] = [canvas.offsetLeft + x0, canvas.offsetTop + y0];
  overlay.style.cssText = `left:${left}px;top:${top}px;width:${x1 - x0}px;height:${y1 - y0}px`;
  overlay.hidden = false;
}

/** Puts the tip beside a point of a canvas or, where the screen is too narrow, below or above it. */
function placeTip(canvas, x, y) {
  const [gap, room] = [18, $("charts").clientWidth];
  tip.style.cssText = "left:0;top:0";
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  const [across, down] = [canvas.offsetLeft + x, canvas.offsetTop + y];
  const sides = [across + gap, across - gap - width];
  const left = sides.find((left) => left >= 0 && left + width <= room) ?? (room - width) / 2;
  const fitsBelow = canvas.getBoundingClientRect().top + y + gap + height <= innerHeight;
  tip.style.cssText = `left:${left}px;top:${fitsBelow ? down + gap : down - gap - height}px`;
}

function hideDetails() {
  tip.hidden = $("outline").hidden = true;
}

/** What the tip's text is about. Writing it again would close its stack and lose a selection. */
let written = {};

function write(spot, isPinned) {
  if (written.spot === spot && written.isPinned === isPinned) return;
  written = { spot, isPinned };
  const { lines, label = 0 } = describe(spot);
  const rows = lines.map((line, k) => element("div", line, k ? "" : "title"));
  $("tip-text").replaceChildren(...rows, ...labelElements(label, isPinned));
  tip.classList.toggle("pinned", isPinned);
}

/** Outlines a spot and describes it. `y` is the pointer's, if the pointer chose the spot. */
function showDetails(spot, isPinned, y) {
  if (!spot || !isInView(spot.event)) return hideDetails();
  const { canvas, event, item } = spot;
  write(spot, isPinned);
  tip.hidden = false;

  const f = frame(canvas);
  const middle = clamp(f.x(event + 0.5), f.left, f.right);
  const box = item ? boxOf(f, item) : [middle, f.top, middle, f.bottom];
  cover($("outline"), canvas, box);
  placeTip(canvas, item?.kind === "request" ? box[0] : middle, y ?? (box[1] + box[3]) / 2);
}
