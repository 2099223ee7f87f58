// Builds elements. Strings only ever become text nodes, so nothing from the server can be markup.

export const byId = (id) => document.getElementById(id);

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(isPresent)) {
    element.append(child instanceof Node ? child : document.createTextNode(child));
  }
  return element;
}

/** `h("a.quiet", {href}, "text")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Changes only what differs, so that a refresh keeps the focus, the selection and the scroll. */
export function render(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, index) => {
    const current = old.childNodes[index];
    if (!current) old.append(node);
    else if (current.nodeName !== node.nodeName) current.replaceWith(node);
    else if (node instanceof Element) patchElement(current, node);
    else if (current.textContent !== node.textContent) current.textContent = node.textContent;
  });
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

/** `tone` is good, warn, bad, info or plain. */
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

export const notice = (tone, title, ...text) => h(`div.notice.${tone}`, h("strong", title), " ", text);

export const empty = (text) => h("p.empty", text);

export function card(title, aside, ...body) {
  return h("section.card", h("h2", title, isPresent(aside) && h("span.aside", aside)), body);
}

export function table(headings, rows) {
  const head = h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text))));
  const body = h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", cell)))));
  return h("div.scroll", h("table", head, body));
}

/** Leaves out the pairs that have no value. */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => isPresent(value));
  return h("dl.facts", present.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** `links` are pairs of a label and an address, which is absent where it would lead nowhere. */
export function pager(summary, links) {
  const link = ([label, href]) => h("a.button", href ? { href } : { "aria-disabled": true }, label);
  return links.some(([, href]) => href) && h("div.pager", h("span.muted", summary), links.map(link));
}

/** Follows the address when that changes. A search that is being typed is ahead of it. */
export function setField(field, value) {
  const isAhead = field.type === "search" && field === document.activeElement;
  if (field.dataset.address !== value && !isAhead) field.value = value;
  field.dataset.address = value;
}

/** Calls `search` on Enter, and shortly after typing stops. */
export function onSearch(form, search) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => form.checkVisibility() && search(), 200);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    clearTimeout(timer);
    search();
  });
}
