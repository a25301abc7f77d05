// Draws the two charts from the JSON in #data, which `plot.rs` describes. They share a time axis,
// counted in events. Text from the trace only ever goes into `textContent`.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { blocks, series } = data;
const [timeline, map] = [$("timeline"), $("map")];
const MARGIN = { left: 74, right: 10, top: 20, bottom: 24 };
const PALETTE = [
  [59, 122, 214], [42, 160, 160], [124, 104, 208], [96, 168, 228],
  [84, 168, 104], [52, 84, 160], [176, 112, 196], [128, 196, 176],
];
const MERGED = [140, 152, 170];

const whole = { t0: 0, t1: Math.max(data.events, 1), a0: 0, a1: Math.max(data.extent * 1.02, 256) };
let view = { ...whole };

const count = (n) => Math.round(n).toLocaleString("en-US");
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const color = (name) => getComputedStyle(document.body).getPropertyValue(name);

function size(bytes, resolution = Infinity) {
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 3);
  const unit = 1024 ** power;
  const digits = clamp(Math.ceil(Math.log10(unit / resolution)), 2, 9);
  return `${+(bytes / unit).toFixed(digits)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// Blocks of one label, or else of one size, share a colour.
const shades = Uint8Array.from(blocks.bytes, (bytes, i) => {
  const key = blocks.label[i] || bytes % 1000003;
  return Math.imul(key, 0x9e3779b1) >>> 29;
});
const endOf = (i) => blocks.start[i] + blocks.life[i];
const lowOf = (i) => blocks.offset[i] * 256;
const highOf = (i) => lowOf(i) + Math.ceil(blocks.bytes[i] / 256) * 256;

/** Converts between a canvas's CSS pixels and the events and bytes that it shows. */
function frame(canvas) {
  const [low, high] = canvas === map ? [view.a0, view.a1] : [0, Math.max(series.top * 1.06, 256)];
  const { left, top } = MARGIN;
  const width = Math.max(canvas.clientWidth - left - MARGIN.right, 1);
  const height = canvas.clientHeight - top - MARGIN.bottom;
  return {
    left, top, width, height, low, high,
    x: (t) => left + ((t - view.t0) / (view.t1 - view.t0)) * width,
    y: (bytes) => top + ((high - bytes) / (high - low)) * height,
    time: (x) => view.t0 + ((x - left) / width) * (view.t1 - view.t0),
    bytes: (y) => high - ((y - top) / height) * (high - low),
  };
}

/** Clears a canvas, draws its axes, and clips it to the plot. */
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
    g.fillText(i ? size(i * rise, rise) : "0", f.left - 8, f.y(i * rise) + 4, f.left - 8);
  }
  g.textAlign = "center";
  const least = Math.max(((view.t1 - view.t0) * 90) / f.width, 1);
  const run = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
  for (let t = Math.ceil(view.t0 / run) * run; f.x(t) < f.left + f.width - 20; t += run) {
    g.fillText(count(t), f.x(t), f.top + f.height + 17);
  }
  g.textAlign = "left";
  g.beginPath();
  g.rect(f.left, 0, f.width, f.top + f.height + 1);
  g.clip();
  return [g, f];
}

function dashed(g, name, x0, y0, x1, y1) {
  g.strokeStyle = g.fillStyle = color(name);
  g.lineWidth = 1;
  g.setLineDash([4, 3]);
  g.beginPath();
  g.moveTo(x0, y0);
  g.lineTo(x1, y1);
  g.stroke();
  g.setLineDash([]);
}

function drawMoments(g, f) {
  const moments = [["peak", data.peak, "--ink"], ["out of memory", data.failure, "--bad"]];
  for (const [text, at, name] of moments.filter(([, at]) => at !== null)) {
    const x = f.x(at + 0.5);
    dashed(g, name, x, 4, x, f.top + f.height);
    const crowded = name === "--ink" && data.failure !== null && Math.abs(f.x(data.failure) - x) < 125;
    g.textAlign = x > f.left + f.width - 100 ? "right" : "left";
    if (!crowded) g.fillText(text, x + (g.textAlign === "left" ? 5 : -5), 13);
  }
}

/** The lowest and highest live bytes from event `from` up to `to`. */
function liveBetween(from, to) {
  const last = series.max.length - 1;
  const first = clamp(Math.floor(from / series.step), 0, last);
  let [min, max] = [series.min[first], series.max[first]];
  for (let i = first + 1; i * series.step < to && i <= last; i++) {
    [min, max] = [Math.min(min, series.min[i]), Math.max(max, series.max[i])];
  }
  return [min * 256, max * 256];
}

function drawSteps(g, f, steps, end, name) {
  g.strokeStyle = color(name);
  g.lineWidth = 1.75;
  g.beginPath();
  steps.forEach(([at, bytes], i) => {
    const until = i + 1 < steps.length ? steps[i + 1][0] : end;
    if (until < view.t0 || at > view.t1) return;
    g.lineTo(Math.max(f.x(at), 0), f.y(bytes));
    g.lineTo(Math.min(f.x(until), f.left + f.width), f.y(bytes));
  });
  g.stroke();
}

function drawTimeline() {
  const [g, f] = begin(timeline);
  g.fillStyle = color("--live");
  let before = null;
  for (let x = f.left; x < f.left + f.width && series.max.length; x++) {
    const [min, max] = liveBetween(f.time(x), f.time(x + 1)).map(f.y);
    g.globalAlpha = 0.2;
    g.fillRect(x, min, 1, f.y(0) - min);
    g.globalAlpha = 0.9;
    const [top, bottom] = before ? [Math.min(max, before[0]), Math.max(min, before[1])] : [max, min];
    g.fillRect(x, top - 0.5, 1, bottom - top + 1.5);
    before = [min, max];
  }
  g.globalAlpha = 1;
  drawSteps(g, f, series.recorded, data.events, "--recorded");
  drawSteps(g, f, series.reserved, data.failure === null ? data.events : data.failure + 0.5, "--reserved");
  if (series.limit !== null) dashed(g, "--bad", f.left, f.y(series.limit), f.left + f.width, f.y(series.limit));
  drawMoments(g, f);
}

/**
 * Paints rectangles with exact coverage, in time that is linear in their number plus the pixels,
 * however thin or large they are: each adds its colour at its four corners, and a running sum over
 * both axes fills the insides. A canvas would lose the blocks that are thinner than a pixel.
 */
class Raster {
  constructor(width, height) {
    Object.assign(this, { width, height, row: (width + 2) * 4 });
    this.sums = new Float64Array(this.row * (height + 2));
    this.image = new ImageData(width, height);
  }

  add(t0, t1, low, high, rgb, weight) {
    if (t1 <= view.t0 || t0 >= view.t1 || high <= view.a0 || low >= view.a1) return;
    const [sx, sy] = [this.width / (view.t1 - view.t0), this.height / (view.a1 - view.a0)];
    const x0 = Math.max((t0 - view.t0) * sx, 0);
    const y0 = Math.max((view.a1 - high) * sy, 0);
    let x1 = Math.min((t1 - view.t0) * sx, this.width);
    let y1 = Math.min((view.a1 - low) * sy, this.height);
    // A seam shows where one large block ends and the next begins.
    if (rgb !== MERGED && x1 - x0 > 6 && y1 - y0 > 4) [x1, y1] = [x1 - 0.6, y1 - 0.6];
    this.corner(x0, y0, rgb, weight);
    this.corner(x1, y0, rgb, -weight);
    this.corner(x0, y1, rgb, -weight);
    this.corner(x1, y1, rgb, weight);
  }

  corner(x, y, rgb, weight) {
    const at = (y | 0) * this.row + (x | 0) * 4;
    const right = x - (x | 0);
    const below = (y - (y | 0)) * weight;
    this.cell(at, rgb, (1 - right) * (weight - below));
    this.cell(at + 4, rgb, right * (weight - below));
    this.cell(at + this.row, rgb, (1 - right) * below);
    this.cell(at + this.row + 4, rgb, right * below);
  }

  cell(at, rgb, weight) {
    const sums = this.sums;
    sums[at] += rgb[0] * weight;
    sums[at + 1] += rgb[1] * weight;
    sums[at + 2] += rgb[2] * weight;
    sums[at + 3] += weight;
  }

  /** Returns the picture, and starts the next. */
  finish() {
    const { sums, row, width, height } = this;
    const [pixels, above] = [this.image.data, new Float64Array(row)];
    for (let y = 0, out = 0; y < height; y++) {
      let r = 0, g = 0, b = 0, a = 0;
      for (let x = 0, at = y * row; x < width * 4; x += 4, at += 4, out += 4) {
        const cover = (a += above[x + 3] += sums[at + 3]);
        const scale = cover > 1e-4 ? 1 / cover : 0;
        pixels[out] = (r += above[x] += sums[at]) * scale;
        pixels[out + 1] = (g += above[x + 1] += sums[at + 1]) * scale;
        pixels[out + 2] = (b += above[x + 2] += sums[at + 2]) * scale;
        // The root keeps a brief spike visible.
        pixels[out + 3] = scale && Math.sqrt(cover) * 255;
      }
    }
    sums.fill(0);
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    return canvas;
  }
}

let raster = null;

function drawMap() {
  const [g, f] = begin(map);
  g.fillStyle = color("--idle");
  for (const [t0, t1, low, high] of data.reserved) {
    if (t1 <= view.t0 || t0 >= view.t1 || high <= view.a0 || low >= view.a1) continue;
    const [x, y] = [Math.floor(f.x(Math.max(t0, view.t0))), Math.floor(f.y(Math.min(high, view.a1)))];
    g.fillRect(x, y, Math.ceil(f.x(Math.min(t1, view.t1))) - x, Math.ceil(f.y(Math.max(low, view.a0))) - y);
  }

  const [width, height] = [f.width, f.height].map((n) => Math.ceil(n * Math.min(devicePixelRatio, 2)));
  if (raster?.width !== width || raster.height !== height) raster = new Raster(width, height);
  for (let i = 0; i < shades.length; i++) {
    raster.add(blocks.start[i], endOf(i), lowOf(i), highOf(i), PALETTE[shades[i]], 1);
  }
  const { columns, step, rise, percents } = data.merged;
  percents.forEach((percent, i) => {
    const [t, low] = [(i % columns) * step, Math.floor(i / columns) * rise];
    if (percent) raster.add(t, t + step, low, low + rise, MERGED, percent / 100);
  });
  g.drawImage(raster.finish(), f.left, f.top, f.width, f.height);
  drawMoments(g, f);
}

function draw() {
  drawTimeline();
  drawMap();
  $("range").textContent = `Events ${count(view.t0)} to ${count(view.t1)}.`;
}

let drawing = false;

/** Moves the view, keeping it inside the whole and no smaller than a few events and bytes. */
function show(wanted) {
  const fit = (low, high, limit, least) => {
    const span = clamp(high - low, Math.min(least, limit), limit);
    const start = clamp((low + high - span) / 2, 0, limit - span);
    return [start, start + span];
  };
  const next = { ...view, ...wanted };
  [view.t0, view.t1] = fit(next.t0, next.t1, whole.t1, 8);
  [view.a0, view.a1] = fit(next.a0, next.a1, whole.a1, Math.max(2048, whole.a1 / 2 ** 40));
  $("tip").hidden = $("outline").hidden = true;
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    draw();
  });
}

function zoom(factor, t = (view.t0 + view.t1) / 2) {
  show({ t0: t - (t - view.t0) * factor, t1: t + (view.t1 - t) * factor });
}

function pan(share) {
  const by = share * (view.t1 - view.t0);
  show({ t0: view.t0 + by, t1: view.t1 + by });
}

function place(element, canvas, x0, y0, x1, y1) {
  const box = canvas.getBoundingClientRect();
  const [left, top] = [box.left + Math.min(x0, x1), box.top + Math.min(y0, y1)];
  element.style.cssText = `left:${left}px;top:${top}px;width:${Math.abs(x1 - x0)}px;height:${Math.abs(y1 - y0)}px`;
  element.hidden = false;
}

function describeMoment(f, x) {
  const t = clamp(Math.floor(f.time(x)), 0, data.events - 1);
  if (t < 0) return null;
  const lines = [`Event ${count(t + 1)}`, `Live: ${size(liveBetween(t, f.time(x + 1))[1])}`];
  const at = (steps) => steps.findLast(([from]) => from <= t)?.[1] ?? 0;
  if (t <= (data.failure ?? Infinity)) lines.push(`Reserved: ${size(at(series.reserved))}`);
  if (series.recorded.length) lines.push(`PyTorch reserved: ${size(at(series.recorded))}`);
  return lines.join("\n");
}

/** Describes and outlines the block under the pointer, or else the nearest within a pixel. */
function describeBlock(f, x, y) {
  const [t, address] = [f.time(x), f.bytes(y)];
  const [perX, perY] = [f.time(x + 1) - t, address - f.bytes(y + 1)];
  let [found, nearest] = [-1, 1];
  for (let i = 0; i < shades.length && nearest > 0; i++) {
    const across = Math.max(blocks.start[i] - t, t - endOf(i), 0) / perX;
    const distance = across + Math.max(lowOf(i) - address, address - highOf(i), 0) / perY;
    if (distance < nearest) [found, nearest] = [i, distance];
  }
  if (found < 0) return null;
  const [start, end] = [blocks.start[found], endOf(found)];
  const [xs, ys] = [(t) => f.x(clamp(t, view.t0, view.t1)), (a) => f.y(clamp(a, view.a0, view.a1))];
  place($("outline"), map, xs(start), ys(highOf(found)), xs(end), ys(lowOf(found)));
  const until = end < (data.failure ?? data.events) ? `to ${count(end + 1)}` : "on";
  return [
    `${size(blocks.bytes[found])} (${count(blocks.bytes[found])} bytes)`,
    `At ${size(lowOf(found))}, on stream ${data.streams[blocks.stream[found]]}, from event ${count(start + 1)} ${until}`,
    ...data.labels[blocks.label[found]].map((line) => data.lines[line]),
  ].join("\n");
}

function hover(canvas, event) {
  const [f, tip] = [frame(canvas), $("tip")];
  $("outline").hidden = true;
  const describe = canvas === map ? describeBlock : describeMoment;
  tip.textContent = event.offsetX < f.left ? null : describe(f, event.offsetX, event.offsetY);
  tip.hidden = !tip.textContent;
  tip.style.left = "0";
  const beside = (at, length, room) => Math.max(at + 16 + length > room ? at - 16 - length : at + 16, 0);
  const [x, y] = [beside(event.clientX, tip.offsetWidth, innerWidth - 16), beside(event.clientY, tip.offsetHeight, innerHeight)];
  tip.style.cssText = `left:${x}px;top:${y}px`;
}

for (const canvas of [timeline, map]) {
  let drag = null;
  // A drag that is nearly level selects time alone.
  const selected = (event) => {
    const f = frame(canvas);
    const level = canvas === timeline || Math.abs(event.offsetY - drag.y) < 8;
    const [y0, y1] = level ? [f.top, f.top + f.height] : [drag.y, event.offsetY].sort((a, b) => a - b);
    return [Math.min(drag.x, event.offsetX), y0, Math.max(drag.x, event.offsetX), y1];
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { x: event.offsetX, y: event.offsetY };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (drag) place($("selection"), canvas, ...selected(event));
    else hover(canvas, event);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!drag) return;
    const [f, [x0, y0, x1, y1]] = [frame(canvas), selected(event)];
    [drag, $("selection").hidden] = [null, true];
    const addresses = canvas === map ? { a0: f.bytes(y1), a1: f.bytes(y0) } : {};
    if (x1 - x0 > 4 && event.type === "pointerup") show({ t0: f.time(x0), t1: f.time(x1), ...addresses });
  };
  canvas.onpointerleave = () => ($("tip").hidden = $("outline").hidden = true);
  canvas.ondblclick = () => show(whole);
  canvas.onwheel = (event) => {
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / canvas.clientWidth);
    // With nothing left to zoom out of, the wheel scrolls the page as usual.
    else if (event.deltaY > 0 && view.t1 - view.t0 >= whole.t1) return;
    else zoom(2 ** (clamp(event.deltaY, -100, 100) / 200), frame(canvas).time(event.offsetX));
    event.preventDefault();
  };
  const keys = { ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2), "+": () => zoom(0.5), "-": () => zoom(2) };
  canvas.onkeydown = (event) => keys[event.key]?.();
}

$("zoom-in").onclick = () => zoom(0.5);
$("zoom-out").onclick = () => zoom(2);
$("zoom-all").onclick = () => show(whole);
$("zoom-moment").onclick = () => {
  const [at, reach] = [data.failure ?? data.peak ?? 0, Math.min(whole.t1 / 10, 500)];
  show({ ...whole, t0: at - reach, t1: at + reach });
};
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => show({});
onscroll = () => ($("tip").hidden = $("outline").hidden = true);
// An early failure would leave the map a sliver at the left edge.
if (data.failure !== null) view.t1 = clamp(data.failure * 1.2, Math.min(8, whole.t1), whole.t1);
draw();
