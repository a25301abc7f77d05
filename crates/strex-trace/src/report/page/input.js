// Turns the pointer, the keys and the buttons into changes of view and of the pinned spot.

/** The spot whose details stay open, or null. */
let pinned = null;
/** What zooming closes in on: the spot or the moment that was chosen last. */
let target = momentAt(data.failure ?? data.peak);
let isDrawPending = false;

function momentAt(event) {
  return { event, item: itemMadeAt(event) };
}

function show(wanted) {
  moveView(wanted);
  showDetails(pinned, true);
  if (isDrawPending) return;
  isDrawPending = true;
  requestAnimationFrame(() => {
    isDrawPending = false;
    draw();
  });
}

function pin(spot, y) {
  pinned = spot;
  if (spot) {
    target = spot.item ? spot : momentAt(spot.event);
    // Tab then leads from the chart into its details.
    if (spot.canvas.nextSibling !== tip) spot.canvas.after(tip);
  }
  showDetails(spot, true, y);
}

/** Zooms on the target, unless the user has moved the view away from it. */
function zoom(factor) {
  const { event, item } = target;
  show(zoomed(factor, isInView(event) ? { event, item: item && areAddressesInView(item) ? item : null } : {}));
}

function goTo(event) {
  pin(null);
  target = momentAt(event);
  const [t0, t1] = around(event + 0.5, Math.min(whole.t1 / 5, 1000));
  show({ ...whole, t0, t1 });
}

const holding = (address) => ({ low, high }) => low <= address && address < high;

/** The spot in the two columns after the failure, or null. */
function spotAfterFailure(f, x, y, reach) {
  const [x0, y0, x1, y1] = boxOf(f, requestItem);
  const isOnRequest = x <= x1 + reach && y >= y0 - reach && y <= y1 + reach;
  const item = x < x0 ? itemsAt(stop).find(holding(f.bytes(y))) : isOnRequest && requestItem;
  return item ? { canvas: map, event: stop, item } : null;
}

/** The spot at a pixel, or null. The peak and the failure attract a pointer that is `reach` pixels away. */
function spotAt(canvas, x, y, reach) {
  const f = frame(canvas);
  if (canvas === map && isInView(stop) && x > f.x(mapEnd)) return spotAfterFailure(f, x, y, reach);
  if (x < f.left || x > f.right + reach || y < f.top || y > f.bottom) return null;
  const isCrowded = f.x(1) - f.x(0) < reach;
  const away = (event) => Math.abs(f.x(event + 0.5) - x);
  const moments = [data.failure, data.peak].filter((event) => event !== null && away(event) <= reach);
  const moment = isCrowded ? moments.sort((a, b) => away(a) - away(b))[0] : undefined;
  if (canvas === timeline) return { canvas, event: moment ?? highestEvent(f.time(x), f.time(x + 1)) };

  const [event, address] = [moment ?? Math.floor(f.time(x)), f.bytes(y)];
  const item = itemsAt(event).find(holding(address));
  if (item?.kind === "block" || (item && event === moment)) return { canvas, event, item };
  // A block that is narrower than a pixel could otherwise never be pointed at.
  const [from, to] = [f.time(x - 0.5), f.time(x + 0.5)];
  const brief = blocks.start.findIndex(
    (start, i) => start < to && endOf(i) > from && lowOf(i) <= address && address < highOf(i),
  );
  if (brief < 0) return item ? { canvas, event, item } : null;
  return { canvas, event: clamp(event, blocks.start[brief], endOf(brief) - 1), item: blockItem(brief) };
}

function listenToPointer(canvas) {
  let start = null;
  const spotUnder = (e) => spotAt(canvas, e.offsetX, e.offsetY, e.pointerType === "touch" ? 10 : 3);
  const isDrag = (e) => Math.hypot(e.offsetX - start.x, e.offsetY - start.y) > 6;
  // A drag that is nearly level selects time alone, and one that is nearly upright addresses alone.
  const selected = (e) => {
    const f = frame(canvas);
    const between = (a, b, all) => (Math.abs(a - b) < 6 ? all : [Math.min(a, b), Math.max(a, b)]);
    const [x0, x1] = between(start.x, e.offsetX, [f.left, f.right]);
    const isLevel = canvas === timeline || e.pointerType === "touch";
    const [y0, y1] = between(start.y, isLevel ? start.y : e.offsetY, [f.top, f.bottom]);
    return [x0, y0, x1, y1];
  };
  const endDrag = () => ([start, $("selection").hidden] = [null, true]);

  canvas.onpointerdown = (e) => {
    if (e.button !== 0) return;
    start = { x: e.offsetX, y: e.offsetY };
    canvas.setPointerCapture(e.pointerId);
  };
  canvas.onpointermove = (e) => {
    if (start && isDrag(e)) cover($("selection"), canvas, selected(e));
    else if (!start && (!pinned || tip.hidden)) {
      pinned = null;
      showDetails(spotUnder(e), false, e.offsetY);
    }
  };
  canvas.onpointerup = (e) => {
    if (start && isDrag(e)) {
      const [f, [x0, y0, x1, y1]] = [frame(canvas), selected(e)];
      const addresses = canvas === map ? { a0: f.bytes(y1), a1: f.bytes(y0) } : {};
      pin(null);
      show({ t0: f.time(x0), t1: f.time(x1), ...addresses });
    } else if (start) pin(spotUnder(e), e.offsetY);
    endDrag();
  };
  canvas.onpointercancel = endDrag;
  canvas.onpointerleave = () => void (pinned || hideDetails());
  canvas.ondblclick = () => {
    pin(null);
    show(whole);
  };
  // The wheel alone belongs to the page. A pinch on a touchpad arrives as the wheel with Ctrl.
  canvas.onwheel = (e) => {
    const isSideways = Math.abs(e.deltaX) > Math.abs(e.deltaY) && view.t1 - view.t0 < whole.t1;
    if (e.ctrlKey || e.metaKey) {
      show(stretched(2 ** (clamp(e.deltaY, -100, 100) / 200), frame(canvas).time(e.offsetX)));
    } else if (isSideways) show(panned(e.deltaX / canvas.clientWidth));
    else return;
    e.preventDefault();
  };
}

/** The spot at an event of the map that is at `address`, or nearest above it. */
function mapSpot(event, address) {
  const items = itemsAt(event);
  return { canvas: map, event, item: items.find(({ high }) => high > address) ?? items.at(-1) };
}

/** Where the keys start on a chart: at the target if it is in view, and otherwise in the middle. */
function firstSpot(canvas) {
  const time = isInView(target.event) ? target.event : Math.floor((view.t0 + view.t1) / 2);
  if (canvas === timeline) return { canvas, event: highestEvent(time, time + 1) };
  if (time === target.event && target.item) return { canvas, event: time, item: target.item };
  return mapSpot(Math.min(time, mapEnd - 1), (view.a0 + view.a1) / 2);
}

/** The spot one step earlier or later. A step is a fiftieth of the view, or one event if `isFine`. */
function along({ canvas, event, item }, direction, isFine) {
  const next = event + direction * (isFine ? 1 : Math.ceil((view.t1 - view.t0) / 50));
  if (canvas === map) return mapSpot(clamp(next, 0, mapEnd - 1), item ? (item.low + item.high) / 2 : 0);
  const [now, then] = [sampleAt(event), sampleAt(next)];
  return { canvas, event: sampleEvents[then === now ? now + direction : then] ?? event };
}

/** The item above or below. The request that was not granted comes just after the hole beside it. */
function across(spot, direction) {
  const items = itemsAt(spot.event).concat(spot.event === stop ? [requestItem] : []);
  items.sort((a, b) => a.low - b.low);
  const index = items.findIndex(({ kind, low }) => kind === spot.item?.kind && low === spot.item.low);
  return { ...spot, item: items[index + direction] ?? spot.item };
}

function listenToKeys(canvas) {
  const move = (step) => {
    pin(pinned?.canvas === canvas && isInView(pinned.event) ? step(pinned) : firstSpot(canvas));
    const wanted = revealing(pinned);
    if (Object.keys(wanted).some((edge) => wanted[edge] !== view[edge])) show(wanted);
  };
  const keys = {
    ArrowLeft: (e) => move((spot) => along(spot, -1, e.shiftKey)),
    ArrowRight: (e) => move((spot) => along(spot, 1, e.shiftKey)),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => show(whole),
  };
  if (canvas === map) {
    keys.ArrowUp = () => move((spot) => across(spot, 1));
    keys.ArrowDown = () => move((spot) => across(spot, -1));
  }
  canvas.onkeydown = (e) => {
    // With these keys held, the shortcut is the browser's.
    if (e.ctrlKey || e.metaKey || e.altKey || !keys[e.key]) return;
    e.preventDefault();
    keys[e.key](e);
  };
  canvas.onfocus = (e) => {
    const isByKey = canvas.matches(":focus-visible") && !tip.contains(e.relatedTarget);
    if (isByKey && pinned?.canvas !== canvas) move((spot) => spot);
  };
}

function unpin() {
  if (tip.contains(document.activeElement)) pinned?.canvas.focus({ preventScroll: true });
  pin(null);
}

for (const canvas of [timeline, map]) {
  listenToPointer(canvas);
  listenToKeys(canvas);
}
const buttons = {
  earlier: () => show(panned(-0.5)),
  later: () => show(panned(0.5)),
  "zoom-in": () => zoom(0.5),
  "zoom-out": () => zoom(2),
  "zoom-peak": () => goTo(data.peak),
  "zoom-failure": () => goTo(data.failure),
  "zoom-all": () => show(whole),
  unpin,
};
for (const [id, action] of Object.entries(buttons)) $(id)?.addEventListener("click", action);
addEventListener("keydown", (e) => e.key === "Escape" && unpin());
// Pinned details would otherwise hide whatever the keys or the pointer move on to.
for (const type of ["focusin", "pointerdown"]) {
  addEventListener(type, (e) => e.target.closest("canvas, #tip, .buttons") || pin(null));
}
onresize = forcedColors.onchange = matchMedia("(prefers-color-scheme: dark)").onchange = () => show({});
draw();
