// Reads the JSON in #data, which `plot.rs` and `series.rs` describe, and looks things up in it.
//
// Events are counted from 0 here, and from 1 in all text. Event `t` covers the time from `t` up to
// `t + 1`. An *item* is something on the map: a block, a hole or the request that was not granted.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { blocks, series } = data;
const UNIT = 256;

const count = (n) => Math.round(n).toLocaleString("en-US");
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

/** A size as strex prints it, with more digits if it takes them to show `resolution` bytes. */
function size(bytes, resolution = Infinity) {
  const power = [1, 2, 3].filter((p) => bytes / 1024 ** (p - 1) >= 1023.995).length;
  const unit = 1024 ** power;
  const digits = clamp(Math.ceil(Math.log10(unit / resolution)), 2, 9);
  return `${+(bytes / unit).toFixed(digits)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** The event at which the replay ran out of memory, or Infinity. */
const stop = data.request ? data.failure : Infinity;
/** The number of events that the map covers. */
const mapEnd = Math.min(stop + 1, data.events);
const refusals = new Map(series.refused);

/** The event of each sample. */
const sampleEvents = [];
series.gaps.forEach((gap, k) => sampleEvents.push((sampleEvents[k - 1] ?? 0) + gap));
const liveAt = (k) => series.live[k] * UNIT;
const demandAt = (k) => liveAt(k) + (refusals.get(sampleEvents[k]) ?? 0);

/** The last sample that starts at or before `time`. */
function sampleAt(time) {
  let [low, high] = [0, sampleEvents.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sampleEvents[middle] <= time) low = middle;
    else high = middle;
  }
  return low;
}

/** The event to quote for a stretch of time: its highest sample, or else the nearest. */
function highestEvent(from, to) {
  let best = sampleAt(from);
  const [before, after] = [from - sampleEvents[best] - 1, sampleEvents[best + 1] - from];
  if (before >= 0 && (after < before || sampleEvents[best + 1] < to)) best++;
  for (let k = best + 1; sampleEvents[k] < to; k++) {
    if (demandAt(k) > demandAt(best)) best = k;
  }
  return sampleEvents[best];
}

const endOf = (i) => blocks.start[i] + blocks.life[i];
const lowOf = (i) => blocks.offset[i] * UNIT;
const highOf = (i) => lowOf(i) + (Math.ceil(blocks.bytes[i] / UNIT) + blocks.padding[i]) * UNIT;
const refusedStarts = new Set(blocks.refused);
/** Whether only the replay has this block, because the recorded run refused its request. */
const wasRefused = (i) => refusedStarts.has(blocks.start[i]);

function blockItem(i) {
  return { kind: "block", i, t0: blocks.start[i], t1: endOf(i), low: lowOf(i), high: highOf(i) };
}

const requestItem = data.request && {
  kind: "request",
  t0: stop,
  t1: stop + 1,
  low: data.request.address,
  high: data.request.address + data.request.bytes,
};

/** The stretches of reserved addresses at an event, lowest first. Each lies in one span. */
function reservedAt(event) {
  const areas = data.reserved.filter(([t0, t1]) => t0 <= event && event < t1);
  const stretches = [];
  for (const [, , low, high, span] of areas.sort((a, b) => a[2] - b[2])) {
    const last = stretches.at(-1);
    if (last?.span === span && last.high === low) last.high = high;
    else stretches.push({ low, high, span });
  }
  return stretches;
}

/** Whether the page has every block of an event, so that a gap between blocks is a hole. */
const isComplete = (event) => data.complete_at?.includes(event) ?? true;

/** The blocks and holes at an event, lowest first. */
function itemsAt(event) {
  const live = [];
  for (let i = 0; i < blocks.start.length; i++) {
    if (blocks.start[i] <= event && event < endOf(i)) live.push(blockItem(i));
  }
  live.sort((a, b) => a.low - b.low);

  const holes = [];
  const addHole = (low, high) => {
    if (low < high) holes.push({ kind: "hole", t0: event, t1: event + 1, low, high });
  };
  let next = 0;
  for (let { low, high } of reservedAt(event)) {
    for (; live[next]?.low < high; next++) {
      addHole(low, live[next].low);
      low = Math.max(low, live[next].high);
    }
    addHole(low, high);
  }
  return live.concat(holes).sort((a, b) => a.low - b.low);
}

/** What the request of an event became: its block, or the request itself if it stopped the replay. */
function itemMadeAt(event) {
  if (event === stop) return requestItem;
  const i = blocks.start.indexOf(event);
  return i < 0 ? null : blockItem(i);
}
