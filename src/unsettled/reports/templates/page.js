"use strict";
// Text from the data reaches the page only as text nodes, through `make` and `textContent`.

const byId = (id) => document.getElementById(id);
const dataOf = (element) => JSON.parse(element.textContent);
const whole = (number) => number.toLocaleString("en-US");
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const signed = (digits) => digits.replace("-", "−");

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function showOnly(elements, shown) {
  elements.forEach((element, index) => (element.hidden = index !== shown));
}

byId("transcript")?.addEventListener("change", ({ target }) =>
  showOnly(document.querySelectorAll(".transcript"), target.selectedIndex),
);
