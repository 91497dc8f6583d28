// Building elements. Text only ever becomes a text node, so it cannot be read as markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const button = (label, onclick, className = "") =>
  make("button", { type: "button", onclick, className }, label);

/** Fill an element anew only if `data` differs from the last time, so that focus is kept. */
export function fill(element, data, children) {
  const key = JSON.stringify(data);
  if (element.filledWith !== key) element.replaceChildren(...children().filter(Boolean));
  element.filledWith = key;
}

/** The nodes for one of the gateway's own sentences, which may have **bold** and `code`. */
export const sentence = (text) => text.split(/(\*\*[^*\n]+\*\*|`[^`\n]+`)/).map((part, n) => {
  if (n % 2 === 0) return part;
  return part[0] === "`" ? make("code", {}, part.slice(1, -1)) : make("b", {}, part.slice(2, -2));
});
