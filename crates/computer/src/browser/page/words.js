/** Finds words in the page, to point at them or to select them. */
/* global elementOf, closedRoots */
/* exported rangeOfWords, selectWords */

/**
 * Returns the text nodes that show inside an element, in the order in which they are drawn.
 * @param {Node} node
 * @returns {Text[]}
 */
function shownTexts(node) {
  if (node instanceof Text) return [node];
  if (!(node instanceof Element) || node.matches("script, style, textarea, select")) return [];
  const { display, visibility } = getComputedStyle(node);
  const assigned = node instanceof HTMLSlotElement ? node.assignedNodes() : [];
  const children = display === "none" ? [] : assigned.length ? assigned : [...(node.shadowRoot ?? closedRoots.get(node) ?? node).childNodes];
  return children.filter((child) => visibility === "visible" || child instanceof Element).flatMap(shownTexts);
}

/**
 * Returns where some words start and end in a text. Spaces do not count, since a reading does not keep them as they are.
 * @param {string} text
 * @param {{ text: string, through?: string | null, index?: number | null }} wanted
 * @param {(start: number, end: number) => boolean} standsAlone
 */
function findWords(text, { text: words, through, index }, standsAlone) {
  const pattern = (/** @type {string} */ literal) => new RegExp([...literal.replace(/\s/g, "")].map((character) => character.replace(/[\\^$.*+?()[\]{}|]/, "\\$&")).join("\\s*"), "g");
  if (!words.trim()) throw "`text` is empty";
  const all = [...text.matchAll(pattern(words))].map((found) => [found.index, found.index + found[0].length]);
  const alone = all.filter(([start, end]) => standsAlone(start, end));
  const matches = alone.length ? alone : all;
  if (!matches.length) throw `${JSON.stringify(words)} does not show there, so nothing was done`;
  if (matches.length > 1 && !matches[index ?? -1]) throw `${JSON.stringify(words)} shows ${matches.length} times, so nothing was done; give more words, a \`ref\` around them, or an \`index\` from 0`;
  const [start, end] = matches[matches.length > 1 ? Number(index) : 0];
  if (!through) return [start, end];
  const last = pattern(through).exec(text.slice(end));
  if (!last) throw `${JSON.stringify(through)} does not show after ${JSON.stringify(words)}, so nothing was done`;
  return [start, end + last.index + last[0].length];
}

/**
 * @param {Element} element
 * @param {{ text: string, through?: string | null, index?: number | null }} wanted
 */
function rangeOfWords(element, wanted) {
  const nodes = shownTexts(element);
  let length = 0;
  const ends = nodes.map((node) => (length += node.length));
  const text = nodes.map((node) => node.data).join("");
  const edges = new Set([0, ...ends]);
  const isBreak = (/** @type {number} */ at, /** @type {number} */ beside) => edges.has(at) || !/[\p{L}\p{N}]/u.test(text[beside]);
  const [start, end] = findWords(text, wanted, (start, end) => isBreak(start, start - 1) && isBreak(end, end));
  const first = ends.findIndex((nodeEnd) => nodeEnd > start);
  const last = ends.findIndex((nodeEnd) => nodeEnd >= end);
  const range = new Range();
  range.setStart(nodes[first], start - ends[first] + nodes[first].length);
  range.setEnd(nodes[last], end - ends[last] + nodes[last].length);
  return range;
}

/**
 * Selects words, or all of an element. Returns how many characters are then selected.
 * @param {number | null} ref
 * @param {{ text: string, through?: string | null, index?: number | null } | null} wanted
 */
function selectWords(ref, wanted) {
  const element = ref ? elementOf(ref) : document.documentElement;
  if (element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement) {
    const [start, end] = wanted && element.type !== "password" ? findWords(element.value, wanted, () => false) : [0, element.value.length];
    element.focus();
    element.select();
    if (wanted) element.setSelectionRange(start, end);
    return end - start;
  }
  const range = wanted ? rangeOfWords(element, wanted) : new Range();
  if (!wanted) range.selectNodeContents(element);
  const parent = range.startContainer instanceof HTMLElement ? range.startContainer : range.startContainer.parentElement;
  parent?.scrollIntoView({ block: "nearest", behavior: "instant" });
  /** @type {HTMLElement | null | undefined} */ (parent?.closest("[contenteditable]"))?.focus({ preventScroll: true });
  getSelection()?.setBaseAndExtent(range.startContainer, range.startOffset, range.endContainer, range.endOffset);
  // Many pages look for a selection only when the button comes up.
  const { right, bottom } = range.getBoundingClientRect();
  parent?.dispatchEvent(new MouseEvent("mouseup", { bubbles: true, composed: true, clientX: right, clientY: bottom }));
  return getSelection()?.toString().length ?? 0;
}
