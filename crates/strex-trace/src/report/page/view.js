// Keeps the stretch of events and addresses that the charts show. The two charts share their time.

const [timeline, map] = [$("timeline"), $("map")];
const MARGIN = { left: 62, right: 26, top: 22, bottom: 24 };
/** The width of the two columns after a failure. They show that event, however narrow it is on the map. */
const COLUMN = 12;
const LEAST_EVENTS = 8;

// A request far larger than all the rest would flatten the map, so it may run off the top.
const highest = clamp(requestItem?.high ?? 0, data.extent, data.extent * 3 || Infinity);
const whole = { t0: 0, t1: data.events, a0: 0, a1: Math.max(highest * 1.02, UNIT) };
const view = { ...whole };
// An early failure would leave the map a sliver at the left edge.
if (stop < data.events / 2) view.t1 = clamp(Math.ceil(mapEnd * 1.2), LEAST_EVENTS, whole.t1);

const isInView = (event) => view.t0 < event + 1 && event < view.t1;
const areAddressesInView = (item) => item.high > view.a0 && item.low < view.a1;

/** Converts between a canvas's CSS pixels and the events and bytes that it shows. */
function frame(canvas) {
  const [low, high] = canvas === map ? [view.a0, view.a1] : [0, Math.max(series.top * 1.06, UNIT)];
  const { left, top } = MARGIN;
  const width = Math.max(canvas.clientWidth - left - MARGIN.right, 1);
  const height = canvas.clientHeight - top - MARGIN.bottom;
  return {
    left, top, width, height, low, high,
    right: left + width,
    bottom: top + height,
    x: (t) => left + ((t - view.t0) / (view.t1 - view.t0)) * width,
    y: (bytes) => top + ((high - bytes) / (high - low)) * height,
    time: (x) => view.t0 + ((x - left) / width) * (view.t1 - view.t0),
    bytes: (y) => high - ((y - top) / height) * (high - low),
  };
}

/** The pixels that an item covers on the map, as left, top, right and bottom. */
function boxOf(f, item) {
  const [x0, x1] = [item.t0, item.t1].map((t) => clamp(f.x(t), f.left, f.right));
  const [y0, y1] = [item.high, item.low].map((a) => clamp(f.y(a), f.top, f.bottom));
  return item.kind === "request" ? [x1 + COLUMN + 2, y0, x1 + 2 * COLUMN + 2, y1] : [x0, y0, x1, y1];
}

/** Moves the view, keeping it inside the whole and no smaller than a few events and bytes. */
function moveView(wanted) {
  const fit = (low, high, limit, least) => {
    const span = clamp(high - low, Math.min(least, limit), limit);
    const start = clamp((low + high - span) / 2, 0, limit - span);
    return [start, start + span];
  };
  const next = { ...view, ...wanted };
  [view.t0, view.t1] = fit(next.t0, next.t1, whole.t1, LEAST_EVENTS);
  [view.a0, view.a1] = fit(next.a0, next.a1, whole.a1, Math.max(2048, whole.a1 / 2 ** 40));
}

const around = (middle, span) => [middle - span / 2, middle + span / 2];

/** The view shifted by a share of its width. */
function panned(share) {
  const by = share * (view.t1 - view.t0);
  return { t0: view.t0 + by, t1: view.t1 + by };
}

/** The view with its time scaled by `factor` about `time`, which stays where it is on the screen. */
function stretched(factor, time) {
  const scale = Math.max(factor, LEAST_EVENTS / (view.t1 - view.t0));
  if (factor > 1 && (view.t1 - view.t0) * scale >= whole.t1) return whole;
  return { t0: time - (time - view.t0) * scale, t1: time + (view.t1 - time) * scale };
}

/**
 * The view scaled by `factor` and centred on a target's event and item, where it has them.
 * Addresses scale more gently than time, and stop while the item still has its neighbours in sight.
 */
function zoomed(factor, { event, item } = {}) {
  const [events, bytes] = [view.t1 - view.t0, view.a1 - view.a0];
  if (factor > 1 && events * factor >= whole.t1) return whole;
  const [t0, t1] = around(event === undefined ? view.t0 + events / 2 : event + 0.5, events * factor);
  const least = Math.min(item ? (item.high - item.low) * 3 : 0, bytes);
  const middle = item ? (item.low + item.high) / 2 : view.a0 + bytes / 2;
  const [a0, a1] = around(middle, Math.max(bytes * Math.sqrt(factor), least));
  return { t0, t1, a0, a1 };
}

/** The view shifted, where it has to be, to bring an event and an item into sight. */
function revealing({ event, item }) {
  const [t0, t1] = isInView(event) ? [view.t0, view.t1] : around(event + 0.5, view.t1 - view.t0);
  if (!item || areAddressesInView(item)) return { t0, t1 };
  const [a0, a1] = around((item.low + item.high) / 2, view.a1 - view.a0);
  return { t0, t1, a0, a1 };
}
