// Redraws the page every few seconds, and keeps the reader's place in it.
"use strict";

const INTERVAL_MS = 3000;
// A log may take a worker 20 seconds.
const PATIENCE_MS = location.pathname.startsWith("/logs/") ? 25000 : 10000;
// On a touch screen, the click comes a little after the finger has gone.
const CLICK_DELAY_MS = 500;
const FIELDS = "input:not([type=hidden], [type=checkbox]), select";
const TICK_BOXES = "input[type=checkbox]";
const BOXES = ".scroll, pre";
const FOCUSABLE = "a, button, summary, [tabindex], input[type=checkbox]";
const SIGNED_OUT = "you are signed out, and `bigfleet-ovh page` gives a new link";

let shownAt = new Date();
let pressedUntil = 0;

// A click is lost if its element is replaced between the press and the release.
for (const event of ["pointerdown", "keydown"]) {
  document.addEventListener(event, ({ key }) => {
    if (key === undefined || key === " ") pressedUntil = Infinity;
  });
}
for (const event of ["pointerup", "pointercancel", "keyup", "contextmenu", "blur"]) {
  window.addEventListener(event, () => (pressedUntil = Date.now() + CLICK_DELAY_MS));
}

// A redraw would close an open menu, or drop a caret or a selection.
function isInUse() {
  return document.activeElement.matches(FIELDS) || !document.getSelection().isCollapsed;
}

// By what it does and not by where it is, so that the focus never slips to another order's button.
function identity(element) {
  const place = element.closest("details[id], article[id]")?.id;
  return [place, element.tagName, element.getAttribute("href"), element.name, element.matches(`button, ${TICK_BOXES}`) && element.value].join();
}

// Pairs each element of the old page with the one that takes its place, if any does.
function pairs(from, to, selector) {
  const fresh = new Map();
  for (const element of to.querySelectorAll(selector)) {
    fresh.set(identity(element), [...(fresh.get(identity(element)) ?? []), element]);
  }
  return [...from.querySelectorAll(selector)].map((old) => [old, fresh.get(identity(old))?.shift()]).filter(([, same]) => same);
}

function redraw(from, to) {
  const focused = pairs(from, to, FOCUSABLE).find(([old]) => old === document.activeElement)?.[1];
  const scrolled = pairs(from, to, BOXES).map(([old, same]) => [same, old.scrollLeft]);
  for (const [old, same] of pairs(from, to, "details")) same.open = old.open;
  for (const [old, same] of pairs(from, to, FIELDS)) same.value = old.value;
  from.replaceWith(to);
  document.dispatchEvent(new Event("redrawn"));
  for (const [box, left] of scrolled) box.scrollLeft = left;
  focused?.focus({ preventScroll: true });
}

function markStale(isStale, why = "the provider or its store does not answer") {
  const banner = document.getElementById("stale");
  const since = shownAt.toISOString().slice(11, 19);
  const words = `Stale since ${since} UTC: ${why}. This is what it last showed.`;
  if (isStale && banner.textContent !== words) banner.textContent = words;
  banner.hidden = !isStale;
}

async function refresh() {
  try {
    if (document.hidden) return;
    // A relative URL would inherit the page's user and password, which fetch refuses.
    const url = location.origin + location.pathname + location.search;
    const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    const isStale = !fresh || reply.status >= 500;
    markStale(isStale, reply.status === 401 ? SIGNED_OUT : undefined);
    const isResting = document.body.classList.toggle("resting", isInUse());
    if (isStale || isResting || Date.now() < pressedUntil) return;
    redraw(document.querySelector("main"), fresh);
    shownAt = new Date();
  } catch {
    markStale(true);
  } finally {
    setTimeout(refresh, INTERVAL_MS);
  }
}

setTimeout(refresh, INTERVAL_MS);
