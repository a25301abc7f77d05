// Draws the two charts for the current view.

const PALETTE = [
  [59, 122, 214], [42, 160, 160], [124, 104, 208], [96, 168, 228],
  [84, 168, 104], [52, 84, 160], [176, 112, 196], [128, 196, 176],
];
const REFUSED = [218, 66, 78];
const forcedColors = matchMedia("(forced-colors: active)");

/** A colour of the style sheet. A browser cannot force colours on a canvas, so its text does that here. */
function color(name) {
  const style = getComputedStyle(document.body);
  const isText = name === "--ink" || name === "--faint";
  return forcedColors.matches && isText ? style.color : style.getPropertyValue(name);
}

// Blocks of one label, or else of one size, share a colour.
const shades = blocks.bytes.map((bytes, i) => {
  const key = blocks.label[i] || bytes % 1000003;
  return wasRefused(i) ? REFUSED : PALETTE[Math.imul(key, 0x9e3779b1) >>> 29];
});

/** Clears a canvas and draws its axes. */
function begin(canvas) {
  const f = frame(canvas);
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const g = canvas.getContext("2d");
  g.scale(devicePixelRatio, devicePixelRatio);
  g.font = "12px system-ui, sans-serif";
  const [faint, rule] = [color("--faint"), color("--rule")];

  g.textAlign = "right";
  const rise = 2 ** Math.ceil(Math.log2(((f.high - f.low) * 24) / f.height));
  for (let i = Math.ceil(f.low / rise); i * rise <= f.high; i++) {
    g.fillStyle = rule;
    g.fillRect(f.left, Math.round(f.y(i * rise)), f.width, 1);
    g.fillStyle = faint;
    g.fillText(i ? size(i * rise, rise) : "0", f.left - 6, f.y(i * rise) + 4, f.left - 6);
  }
  g.textAlign = "center";
  const spacing = g.measureText(count(view.t1)).width + Math.min(f.width / 16, 50);
  const least = Math.max(((view.t1 - view.t0) * spacing) / f.width, 1);
  const run = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
  for (let n = Math.ceil((view.t0 + 0.5) / run) * run; f.x(n - 0.5) <= f.right; n += run) {
    const half = g.measureText(count(n)).width / 2;
    if (f.x(n - 0.5) + half <= canvas.clientWidth) g.fillText(count(n), f.x(n - 0.5), f.bottom + 17);
  }
  g.textAlign = "left";
  return [g, f];
}

function dashed(g, name, x0, y0, x1, y1) {
  g.strokeStyle = color(name);
  g.lineWidth = 1;
  g.setLineDash([4, 3]);
  g.beginPath();
  g.moveTo(x0, y0);
  g.lineTo(x1, y1);
  g.stroke();
  g.setLineDash([]);
}

/** Marks the peak and the failure. Their names stand in a row above the lines, so none is crossed. */
function drawMoments(g, f, end) {
  const failure = data.request ? "out of memory" : "ran out of memory";
  const named = data.peak === data.failure
    ? [[data.peak, `peak, ${failure}`, "--bad"]]
    : [[data.peak, "peak", "--ink"], [data.failure, failure, "--bad"]];
  const marks = named
    .filter(([event]) => event !== null && event < end && isInView(event))
    .sort(([a], [b]) => a - b)
    .map(([event, text, name]) => {
      const [x, width] = [clamp(f.x(event + 0.5), f.left, f.right), g.measureText(text).width];
      return { x, text, name, width, left: Math.max(x - width / 2, f.left) };
    });
  const [first, second] = marks;
  const [last, gap] = [marks.at(-1), 10];
  if (second) second.left = Math.max(second.left, first.left + first.width + gap);
  if (last) last.left = Math.min(last.left, f.right + MARGIN.right - last.width);
  if (second) first.left = Math.min(first.left, second.left - gap - first.width);
  for (const { x, text, name, left } of marks) {
    dashed(g, name, x, f.top - 5, x, f.bottom);
    g.fillStyle = color(name);
    g.fillText(text, left, 12);
  }
}

/** The lowest and highest live bytes in a stretch of time. A straight line joins distant samples. */
function liveBetween(from, to) {
  let k = sampleAt(from);
  const [left, right] = [sampleEvents[k] + 1, sampleEvents[k + 1]];
  const slope = from > left && right > left ? (liveAt(k + 1) - liveAt(k)) / (right - left) : 0;
  let min = liveAt(k) + slope * (from - left);
  let max = min;
  while (sampleEvents[++k] < to) [min, max] = [Math.min(min, liveAt(k)), Math.max(max, liveAt(k))];
  return [min, max];
}

function drawSteps(g, f, steps, end, name) {
  g.strokeStyle = color(name);
  g.lineWidth = 1.75;
  g.beginPath();
  steps.forEach(([from, bytes], i) => {
    const until = steps[i + 1]?.[0] ?? end;
    if (until < view.t0 || from > view.t1) return;
    g.lineTo(Math.max(f.x(from), f.left), f.y(bytes));
    g.lineTo(Math.min(f.x(until), f.right), f.y(bytes));
  });
  g.stroke();
}

function drawTimeline() {
  const [g, f] = begin(timeline);
  const [live, unreached] = [color("--live"), color("--unreached")];
  let before = null;
  for (let x = f.left; x < f.right; x++) {
    const [min, max] = liveBetween(f.time(x), f.time(x + 1)).map(f.y);
    g.fillStyle = f.time(x) < mapEnd ? live : unreached;
    g.globalAlpha = 0.2;
    g.fillRect(x, min, 1, f.bottom - min);
    g.globalAlpha = 0.9;
    const [top, bottom] = before ? [Math.min(max, before[0]), Math.max(min, before[1])] : [max, min];
    g.fillRect(x, top - 0.5, 1, bottom - top + 1.5);
    before = [min, max];
  }
  g.globalAlpha = 1;
  drawSteps(g, f, series.recorded, data.events, "--recorded");
  drawSteps(g, f, series.reserved, mapEnd, "--reserved");
  if (series.limit !== null) dashed(g, "--bad", f.left, f.y(series.limit), f.right, f.y(series.limit));

  // A request that was not granted stands on top of the live bytes.
  g.fillStyle = color("--bad");
  for (const [event, bytes] of series.refused.filter(([event]) => isInView(event))) {
    const base = liveAt(sampleAt(event));
    const [x0, y0, x1, y1] = boxOf(f, { t0: event, t1: event + 1, low: base, high: base + bytes });
    const [width, height] = [Math.max(x1 - x0, 4), Math.max(y1 - y0, 2)];
    g.fillRect((x0 + x1 - width) / 2, y1 - height, width, height);
  }
  drawMoments(g, f, data.events);
}

/** Draws the columns after the map's end: the blocks and holes of the failure, and the request. */
function drawFailure(g, f) {
  const x = Math.min(f.x(mapEnd), f.right) + 2;
  const fill = (name, left, items) => {
    g.fillStyle = color(name);
    for (const item of items.filter(areAddressesInView)) {
      const [, y0, , y1] = boxOf(f, item);
      const height = Math.max(y1 - y0, item === requestItem ? 2 : 0);
      g.fillRect(left, y1 - height, COLUMN - 1, height);
    }
  };
  const holes = isComplete(stop) ? itemsAt(stop).filter(({ kind }) => kind === "hole") : [];
  fill("--live", x, reservedAt(stop));
  fill("--hole", x, holes);
  fill("--bad", x + COLUMN, [requestItem]);
}

let raster = null;

function drawMap() {
  const [g, f] = begin(map);
  g.fillStyle = color("--idle");
  for (const [t0, t1, low, high] of data.reserved) {
    const [x0, y0, x1, y1] = boxOf(f, { t0, t1, low, high });
    const [x, y] = [Math.floor(x0), Math.floor(y0)];
    if (x0 < x1 && y0 < y1) g.fillRect(x, y, Math.ceil(x1) - x, Math.ceil(y1) - y);
  }

  const [width, height] = [f.width, f.height].map((n) => Math.ceil(n * Math.min(devicePixelRatio, 2)));
  if (raster?.width !== width || raster.height !== height) raster = new Raster(width, height);
  for (let i = 0; i < shades.length; i++) {
    raster.add(blocks.start[i], endOf(i), lowOf(i), highOf(i), shades[i], 1);
  }
  const { columns, step, rise, percents } = data.merged;
  percents.forEach((percent, i) => {
    const [t, low] = [(i % columns) * step, Math.floor(i / columns) * rise];
    if (percent) raster.add(t, t + step, low, low + rise, MERGED, percent / 100);
  });
  g.drawImage(raster.finish(), f.left, f.top, f.width, f.height);

  if (isInView(stop)) drawFailure(g, f);
  if (view.t0 >= mapEnd) {
    g.fillStyle = color("--faint");
    g.fillText(`The replay stopped at event ${count(mapEnd)}.`, f.left + 10, f.top + f.height / 2);
  }
  drawMoments(g, f, mapEnd);
}

function draw() {
  drawTimeline();
  drawMap();
  const events = `Events ${count(Math.floor(view.t0) + 1)} to ${count(Math.ceil(view.t1))}`;
  const bytes = view.a1 - view.a0;
  const ends = [view.a0, view.a1].map((address) => size(address, bytes / 10));
  const addresses = bytes < whole.a1 * 0.999 ? `, addresses ${ends.join(" to ")}` : "";
  $("range").textContent = `${events} of ${count(data.events)}${addresses}`;
}
