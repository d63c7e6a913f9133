/**
 * Finds what a person could act on where the HTML does not say so: by the page's listeners, by the cursor, and by what is
 * drawn. The browser tells us of the listeners before each reading.
 */
/* global watchRoot */
/* exported noteListeners, noteSelectors, noteClosedRoots, possibleHosts, countClosedRoots, closedRoots, startSurvey, impliedRole,
   inside, mayActInRow, isHiddenControl */

/** @typedef {{ press: boolean, hover: boolean, drop: boolean }} Heard What an element listens for. */
/**
 * @typedef {object} Surroundings What an element's ancestors say about it.
 * @property {string} cursor
 * @property {boolean} inControl It is a part of a link, a button or the like.
 * @property {boolean} inHandler An ancestor takes clicks, and may act on where they land.
 * @property {Set<Element>} items The repeated parts of the nearest such ancestor.
 * @property {boolean} itemsDrag
 * @property {{ box: DOMRect, shapeCount: number } | null} drawing The SVG that it is in.
 */

const PRESS_EVENTS = /^(click|dblclick|auxclick|contextmenu|(mouse|pointer)(down|up)|touch(start|end)|dragstart)$/;
const HOVER_EVENTS = /^(mouse|pointer)(over|enter|move)$/;
/** A framework listens at its root for every kind of event, which says nothing about any one element. */
const FRAMEWORK_EVENT_COUNT = 25;
const DRAG_CURSORS = /grab|move|resize|all-scroll/;
const ITEM_TAGS = new Set(["li", "tr", "td", "th", "div", "span", "img", "i", "a", "article", "figure"]);
const SHAPE_TAGS = new Set(["circle", "ellipse", "rect", "polygon", "polyline", "line", "path", "image", "use", "text"]);
/** Past this many cells, a table's rows get the refs. */
const MAX_ITEMS = 400;
const MAX_SHAPES = 400;
/** A drawing with more shapes than this is a picture, unless something in it listens. */
const FEW_SHAPES = 60;
const ICON_PIXELS = 64;
/** An element with more text than this is an area, whose text stays on lines of its own. */
const LABEL_LENGTH = 400;

/** @type {WeakMap<Element, Heard>} */
const heardBy = new WeakMap();
/** @type {WeakSet<Element>} The table rows that have a listener on them or in them. */
const listeningRows = new WeakSet();
/** @type {WeakMap<Element, ShadowRoot>} */
const closedRoots = new WeakMap();
/** @type {WeakRef<ShadowRoot>[]} */
let knownClosedRoots = [];
/** @type {string[]} The selectors by which the listeners on the whole document choose what to act on. */
let delegatedSelectors = [];
/** @type {Set<Element>} */
let delegatedTargets = new Set();
/** A page with no script can act only through its links and forms. */
let isScripted = false;

/**
 * @param {string[][]} types The kinds of event that each node listens for.
 * @param {Node[]} nodes
 */
function noteListeners(types, nodes) {
  nodes.forEach((node, index) => {
    if (!(node instanceof Element)) return;
    const own = types[index].length < FRAMEWORK_EVENT_COUNT ? types[index] : [];
    const heard = { press: own.some((type) => PRESS_EVENTS.test(type)), hover: own.some((type) => HOVER_EVENTS.test(type)), drop: own.includes("drop") };
    heardBy.set(node, heard);
    const row = node.closest("tr");
    if (row) listeningRows.add(row);
  });
}

/** @param {string[]} selectors */
function noteSelectors(selectors) {
  delegatedSelectors = selectors.filter((selector) => CSS.supports(`selector(:is(${selector}))`));
}

/** @param {ShadowRoot[]} roots */
function noteClosedRoots(roots) {
  for (const root of roots) (closedRoots.set(root.host, root), knownClosedRoots.push(new WeakRef(root)), watchRoot(root));
}

function countClosedRoots() {
  knownClosedRoots = knownClosedRoots.filter((root) => root.deref());
  return knownClosedRoots.filter((root) => root.deref()?.isConnected).length;
}

/** Returns the elements that may have a closed shadow root that we do not know, the likeliest first. */
function possibleHosts() {
  /** @type {(root: Document | ShadowRoot) => Element[]} */
  const within = (root) =>
    [...root.querySelectorAll("*")].flatMap((element) => {
      const shadow = element.shadowRoot ?? closedRoots.get(element);
      return shadow ? within(shadow) : /-|^(article|aside|blockquote|body|div|footer|h\d|header|main|nav|p|section|span)$/.test(element.localName) ? element : [];
    });
  const unlikeliness = (/** @type {Element} */ element) => (element.localName.includes("-") ? 0 : element.firstElementChild || element.textContent?.trim() ? 2 : 1);
  return within(document).sort((a, b) => unlikeliness(a) - unlikeliness(b));
}

/** @returns {Surroundings} The surroundings of the document's root. */
function startSurvey() {
  isScripted = document.scripts.length > 0 || document.querySelector("[onclick]") !== null;
  delegatedTargets = new Set(delegatedSelectors.flatMap((selector) => [...document.querySelectorAll(`:is(${selector})`)]));
  for (const target of delegatedTargets) listeningRows.add(target.closest("tr") ?? target);
  return { cursor: "auto", inControl: false, inHandler: false, items: new Set(), itemsDrag: false, drawing: null };
}

/**
 * Returns the parts of an element that repeat, such as a list's items or a board's cells.
 * @param {Element} element
 * @param {number} levels How far down to look.
 * @returns {Element[]}
 */
function repeatedParts(element, levels = 4) {
  const hasData = (/** @type {Element} */ part) => part.getAttributeNames().some((name) => /^data-(?!v-|test)/.test(name));
  const kindOf = (/** @type {Element} */ part) => (/^(li|t[rdh])$/.test(part.localName) || hasData(part) ? `${part.localName}.` : [part.localName, ...part.classList].slice(0, 2).join("."));
  const kinds = Map.groupBy(element.children, kindOf);
  const outer = [...element.children].filter((part) => ITEM_TAGS.has(part.localName) && (kinds.get(kindOf(part))?.length ?? 0) >= (kindOf(part).includes(".") ? 2 : 3));
  const isOuter = new Set(outer);
  const parts = [...element.children].flatMap((part) => {
    const inner = levels && !heardBy.get(part)?.press ? repeatedParts(part, levels - 1) : [];
    if (!isOuter.has(part)) return inner;
    // A part that is only a wrapper around a link or a field needs no ref of its own.
    const control = part.querySelector("a[href], button, [role=menuitem], [role=option], [role=tab], label:has(input), :is(input, select, textarea)");
    if (control && control.textContent?.trim() === part.textContent?.trim()) return [];
    return part.localName === "li" ? [part, ...inner.filter((other) => other.localName === "li")] : inner.length ? inner : [part];
  });
  return parts.length > MAX_ITEMS && outer.length ? outer : parts;
}

/**
 * Returns the parts that an element's listener is probably for. An element that is one of several listeners alike, as a
 * row of an inbox is, listens for itself.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function delegatedParts(element, style) {
  const heard = heardBy.get(element);
  if (!heard?.press || element instanceof SVGElement) return [];
  const isTwin = (/** @type {Element | null} */ other) => other?.localName === element.localName && heardBy.get(other)?.press;
  const isList = heard.drop || /^(ul|ol|table|tbody)$/.test(element.localName);
  if (!isList && (isTwin(element.previousElementSibling) || isTwin(element.nextElementSibling))) return [];
  const parts = repeatedParts(element);
  return style.cursor === "pointer" && !isList && parts.length < 3 ? [] : parts;
}

/**
 * Returns the surroundings of an element's children.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 * @param {Surroundings} around
 * @param {"control" | "handler" | "other"} kind
 * @returns {Surroundings}
 */
function inside(element, style, around, kind) {
  const cursor = style.cursor;
  const heard = element === document.body || element === document.documentElement ? undefined : heardBy.get(element);
  if (kind === "other" && !heard && cursor === around.cursor && element.localName !== "svg") return around;
  const within = { ...around, cursor, inControl: around.inControl || kind === "control", inHandler: around.inHandler || kind === "handler" || heard?.press === true };
  const parts = heard && kind !== "control" ? delegatedParts(element, style) : [];
  if (parts.length) Object.assign(within, { items: new Set(parts), itemsDrag: heard?.drop });
  if (element.localName === "svg") within.drawing ??= { box: element.getBoundingClientRect(), shapeCount: element.querySelectorAll([...SHAPE_TAGS].join()).length };
  return within;
}

/** @param {Element} element */
function isDrawing(element) {
  if (element.localName !== "svg") return false;
  const { width, height } = element.getBoundingClientRect();
  return Math.max(width, height) > ICON_PIXELS && Math.min(width, height) > ICON_PIXELS / 2;
}

/**
 * Returns whether an element shows a picture or a glyph that is not its text.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 */
function isPictured(element, style) {
  if (element.localName === "img" || element.localName === "svg" || `${style.backgroundImage}${style.maskImage}${style.content}`.includes("url(")) return true;
  return ["::before", "::after"].some((part) => !/^(none|normal|"[\s·•|/,:–—-]+")$/.test(getComputedStyle(element, part).content));
}

/**
 * Returns whether a row is one of a board or a calendar: its cells are square, and have next to no text.
 * @param {Element | null} row
 */
function isBoardRow(row) {
  const isSquare = (/** @type {Element} */ cell) => {
    const { width, height } = cell.getBoundingClientRect();
    return height >= 16 && Math.abs(width - height) < height / 8;
  };
  const isBare = (/** @type {Element | null} */ cell) => cell?.localName === "td" && (cell.textContent?.trim().length ?? 0) <= 2;
  if (!isScripted || !row || row.childElementCount < 3 || !isBare(row.lastElementChild) || !isBare(row.children[1])) return false;
  return [row.children[1], /** @type {Element} */ (row.lastElementChild)].every(isSquare);
}

/**
 * Returns the role of an element that has no text, going by how it is drawn.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 * @param {Surroundings} around
 */
function drawnRole(element, style, around) {
  const tag = element.localName;
  const hasParts = tag !== "svg" && (element.firstElementChild || element.shadowRoot || closedRoots.has(element));
  // An author hides an icon's parts from screen readers as a whole.
  if (hasParts) return element.getAttribute("aria-hidden") === "true" && !element.textContent?.trim() ? "icon" : undefined;
  const text = element.textContent?.trim() ?? "";
  if (text && tag !== "svg") return around.inHandler && (/^[\p{So}\p{Sm}\p{Co}]\ufe0f?$/u.test(text) || /icons|symbols/i.test(style.fontFamily)) ? "icon" : undefined;
  if (tag === "img" && !around.inHandler && element.hasAttribute("alt")) return undefined;
  const { width, height } = element.getBoundingClientRect();
  const least = Math.min(width, height);
  if (least < 6 || style.pointerEvents === "none") return undefined;
  if (isPictured(element, style)) return Math.max(width, height) <= ICON_PIXELS ? "icon" : around.inHandler ? "shape" : undefined;
  const isPainted = style.backgroundColor !== "rgba(0, 0, 0, 0)" || style.backgroundImage !== "none" || (style.borderTopStyle !== "none" && style.borderLeftStyle !== "none");
  return isPainted && least >= 10 && tag !== "td" && tag !== "th" ? "shape" : undefined;
}

/**
 * @param {Element} element
 * @param {Surroundings} around
 */
function shapeRole(element, { drawing, inHandler }) {
  const tag = element.localName;
  if (!drawing || !SHAPE_TAGS.has(tag) || drawing.shapeCount > (inHandler ? MAX_SHAPES : FEW_SHAPES)) return undefined;
  if (!inHandler && tag === "path" && !element.id && !element.classList.length) return undefined;
  // A line with no name of its own is an axis or a tick.
  if (tag === "line" && !element.id) return undefined;
  const { width, height } = element.getBoundingClientRect();
  return Math.max(width, height) >= 3 ? "shape" : undefined;
}

/**
 * Returns whether an element's own listener, cursor or attributes say that it can be clicked.
 * @param {Element} element
 * @param {string} cursor
 * @param {Surroundings} around
 */
function isClickable(element, cursor, around) {
  if ((cursor === "pointer" && around.cursor !== cursor) || heardBy.get(element)?.press || delegatedTargets.has(element)) return true;
  return element.hasAttribute("tabindex") && /** @type {HTMLElement} */ (element).tabIndex >= 0;
}

/**
 * Returns whether an element is too small for anyone to hit, and has no part that might stand out of it.
 * @param {Element} element
 */
function isSpeck(element) {
  const { width, height } = element.getBoundingClientRect();
  return element instanceof SVGElement ? Math.max(width, height) < 3 : Math.min(width, height) < 1 && !element.hasChildNodes();
}

/**
 * Returns the role of an element that has none in its HTML, if a person could act on it.
 * @param {Element} element
 * @param {CSSStyleDeclaration} style
 * @param {Surroundings} around
 */
function impliedRole(element, style, around) {
  const cursor = style.cursor;
  const heard = heardBy.get(element);
  const isShort = () => (element.textContent?.length ?? 0) <= LABEL_LENGTH || (/** @type {HTMLElement} */ (element).innerText ?? "").length <= LABEL_LENGTH;
  if (!around.drawing && !around.inControl && isDrawing(element)) return isScripted ? "drawing" : undefined;
  if (element.getAttribute("draggable") === "true" || (cursor !== around.cursor && DRAG_CURSORS.test(cursor))) return isShort() ? "draggable" : "area";
  const isItem = around.items.has(element);
  if (isItem || isClickable(element, cursor, around)) {
    if (isSpeck(element)) return undefined;
    if (!isShort() || heard?.drop || element.querySelector("table, form, iframe") || delegatedParts(element, style).length) return "area";
    return (isItem && around.itemsDrag) || (style.touchAction === "none" && cursor !== "pointer") ? "draggable" : "clickable";
  }
  if (around.inControl) return undefined;
  if (heard?.drop || (cursor === "crosshair" && around.cursor !== cursor)) return "area";
  if (heard?.hover && isShort() && !isSpeck(element) && !element.querySelector("a, button, input, select, [role]")) return "hoverable";
  if (around.drawing) return shapeRole(element, around);
  if (element.localName === "td" && !element.firstElementChild && isBoardRow(element.parentElement)) return "cell";
  if (/auto|scroll/.test(style.overflowY) && element.scrollHeight > element.clientHeight + 1) return "scrollable";
  return isScripted ? drawnRole(element, style, around) : undefined;
}

/**
 * Returns whether an element that is hidden from screen readers is still something to click, as many icons are.
 * @param {Element} element
 * @param {Surroundings} around
 */
function isHiddenControl(element, around) {
  const style = getComputedStyle(element);
  const { width, height } = element.getBoundingClientRect();
  if (Math.max(width, height) > ICON_PIXELS || Math.min(width, height) < 6) return false;
  return isClickable(element, style.cursor, around) || (around.inHandler && !around.inControl && drawnRole(element, style, around) === "icon");
}

/**
 * Returns whether something in a table's row may need a ref, though its cells hold only text.
 * @param {Element} row
 * @param {Surroundings} around
 */
function mayActInRow(row, around) {
  const cell = /** @type {Element} */ (row.lastElementChild);
  return listeningRows.has(row) || around.items.has(cell) || isBoardRow(row);
}
