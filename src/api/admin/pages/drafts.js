// Keeps what the reader has typed or ticked, from one page to the next, until an order is done.
"use strict";

const TICKED = `ticked ${location.search}`;
const TEXT_STORES = { who: localStorage, why: sessionStorage };

function tickBoxes() {
  return [...document.querySelectorAll("#selection input[type=checkbox]")];
}

function restoreDrafts() {
  for (const [name, store] of Object.entries(TEXT_STORES)) {
    const field = document.querySelector(`#confirmation [name=${name}]`);
    if (field && !field.value) field.value = store.getItem(name) ?? "";
  }
  const ticked = JSON.parse(sessionStorage.getItem(TICKED)) ?? [];
  for (const box of tickBoxes()) box.checked = ticked.includes(box.value);
}

document.addEventListener("input", ({ target }) => {
  if (target.closest("#confirmation")) TEXT_STORES[target.name].setItem(target.name, target.value);
  if (target.closest("#selection")) {
    sessionStorage.setItem(TICKED, JSON.stringify(tickBoxes().filter((box) => box.checked).map((box) => box.value)));
  }
});

if (document.querySelector(".notice")) sessionStorage.clear();
restoreDrafts();
