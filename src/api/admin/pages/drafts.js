// Keeps what the reader has typed or ticked, from one page to the next, until an order is done.
"use strict";

const TICKED = `ticked ${location.search}`;

// The name is remembered for good. A reason belongs to the machines, or else the order, that it was typed for.
function placeOf(field) {
  if (field.name === "who") return [localStorage, "who"];
  const form = new FormData(field.form);
  const target = [...form.getAll("machine"), ...form.getAll("filter")];
  return [sessionStorage, `why ${target.length > 0 ? target : form.get("order")}`];
}

function tickBoxes() {
  return [...document.querySelectorAll("#selection input[type=checkbox]")];
}

// With its tick gone, an order for that machine would become an order for the whole list.
function addRowFor(machine) {
  const box = Object.assign(document.createElement("input"), { type: "checkbox", name: "machine", value: machine, checked: true });
  const row = Object.assign(document.createElement("p"), { className: "bad" });
  box.ariaLabel = `Tick ${machine}`;
  row.append(box, `${machine} is ticked, but has left this list.`);
  document.getElementById("selection")?.prepend(row);
}

function restoreTicks() {
  const ticked = new Set(JSON.parse(sessionStorage.getItem(TICKED)));
  for (const box of tickBoxes()) box.checked = ticked.delete(box.value);
  ticked.forEach(addRowFor);
}

document.addEventListener("input", ({ target }) => {
  if (target.closest("#confirmation")) {
    const [store, key] = placeOf(target);
    store.setItem(key, target.value);
  } else if (target.closest("#selection")) {
    const ticked = tickBoxes().filter((box) => box.checked);
    sessionStorage.setItem(TICKED, JSON.stringify(ticked.map((box) => box.value)));
  }
});
document.addEventListener("redrawn", restoreTicks);

if (document.querySelector(".notice")) sessionStorage.clear();
for (const field of document.querySelectorAll("#confirmation input:not([type=hidden])")) {
  const [store, key] = placeOf(field);
  field.value ||= store.getItem(key) ?? "";
}
restoreTicks();
