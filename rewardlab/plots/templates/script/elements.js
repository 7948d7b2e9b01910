// Making elements. Markup from the host was escaped there; any other text is set as text.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}
const markup = (tag, className, innerHTML) => make(tag, { className, innerHTML });
const button = (text, onclick, className = "") => make("button", { type: "button", onclick, className }, text);

function menu(name, options, value, onchange) {
  const select = make("select", { name, onchange: () => onchange(select.value) }, options.map(([own, text]) => new Option(text, own)));
  select.value = value;
  return make("label", {}, make("small", {}, name), select);
}

function markTerms(root, terms) {
  if (!terms.length) return;
  const pattern = new RegExp(`(${terms.map((term) => term.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (pattern.test(walker.currentNode.data)) nodes.push(walker.currentNode);
  for (const node of nodes.filter((node) => !node.parentElement.closest("summary, .rl-head"))) {
    node.parentElement.closest("details")?.setAttribute("open", "");
    node.replaceWith(...node.data.split(pattern).map((part, i) => (i % 2 ? make("mark", {}, part) : part)));
  }
}

// Shades each word by what it added to the reward. Where a script has no spaces, a character is a word.
function shadeWords(root, amounts = {}) {
  if (!root || !Object.keys(amounts).length) return;
  const shaded = (word) => {
    const key = word.toLowerCase();
    return Object.hasOwn(amounts, key) ? make("span", { className: "rl-word", style: `background:${colour(amounts[key], 1)}` }, word) : word;
  };
  const unspaced = "\\u3040-\\u30ff\\u3400-\\u9fff\\uac00-\\ud7af\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff";
  const words = new RegExp(`([${unspaced}]|(?:(?![${unspaced}])[\\p{L}\\p{N}])+)`, "u");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (walker.currentNode.parentElement.closest(".rl-text")) nodes.push(walker.currentNode);
  for (const node of nodes) node.replaceWith(...node.data.split(words).map(shaded));
}

function formatCode(root) {
  for (const block of root.querySelectorAll("pre.rl-text")) {
    const text = block.textContent;
    if (isDiff(text)) block.replaceChildren(...text.split(/(?<=\n)/).map((line) => make("span", { className: diffClass(line) }, line)));
    else block.textContent = indentedJson(text);
  }
}

// JupyterLab keeps Enter from its outputs, so it is handled here. With Shift it starts a new line.
function onEnter(field, action) {
  field.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.shiftKey && field.tagName === "TEXTAREA") field.setRangeText("\n", field.selectionStart, field.selectionEnd, "end");
    else action();
  };
  return field;
}
