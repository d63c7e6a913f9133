/**
 * Reads a document as lines. Like the rest of this folder it runs in a world of its own, which shares the page's DOM and
 * none of its JavaScript, so a page can neither see it nor change what it calls.
 */
/* global watchRoot, resumeDrawing, maskedAs, closedRoots, startSurvey, impliedRole, inside, mayActInRow, isHiddenControl, guessName,
   fillName */
/* exported read, elementOf, ownName, elements, refs */

/** @typedef {[depth: number, role: string, name: string, ref?: number, value?: string | null, flags?: string]} Line */

/** @param {string} list */
const setOf = (list) => new Set(list.split(" "));
/** @param {string} list */
const mapOf = (list) => new Map(list.split(" ").map((pair) => /** @type {[string, string]} */ (pair.split(":"))));

const SKIPPED_TAGS = setOf("script style noscript template head datalist defs desc metadata symbol clipPath mask");
const ROLE_OF_TAG = mapOf(
  "button:button summary:button textarea:textbox select:combobox h1:heading h2:heading h3:heading h4:heading h5:heading " +
    "h6:heading tr:row table:table form:form nav:navigation main:main dialog:dialog iframe:iframe frame:iframe canvas:canvas " +
    "video:video progress:progressbar meter:progressbar",
);
const ROLE_OF_INPUT = mapOf(
  "button:button submit:button reset:button image:button checkbox:checkbox radio:radio range:slider number:spinbutton " +
    "search:searchbox file:file",
);
/** Roles whose name is their text, those whose text is their value, and those that only hold others. */
const NAMED_BY_TEXT = setOf(
  "button link checkbox radio switch tab option menuitem menuitemcheckbox menuitemradio treeitem heading row",
);
/** The roles that `impliedRole` gives, which are also named by their text if they have any. Its other roles hold others. */
const IMPLIED_CONTROLS = setOf("clickable draggable hoverable icon shape cell");
/** The roles whose parts a click does not tell apart. */
const WHOLE_CONTROLS = setOf("button link checkbox radio switch tab option menuitem menuitemcheckbox menuitemradio icon shape");
const FIELDS = setOf("textbox searchbox spinbutton slider combobox file progressbar");
const GROUPS = setOf(
  "table grid form navigation main dialog alertdialog alert menu listbox tablist tabpanel tree iframe canvas video",
);
const ARIA_FLAGS = ["checked", "selected", "pressed", "expanded", "disabled", "invalid", "required"];
/** What goes around text whose look changes its meaning. */
const MARKS = new Map(Object.entries({ sup: ["^", ""], del: ["~~", "~~"], s: ["~~", "~~"], strike: ["~~", "~~"] }));
const MAX_LINES = 200_000;
const MAX_LEVELS = 400;
const MAX_OPTIONS = 25;

/** @type {WeakMap<Element, number>} */
const refs = new WeakMap();
/** @type {Map<number, WeakRef<Element>>} */
const elements = new Map();
const refCleanup = new FinalizationRegistry((/** @type {number} */ ref) => elements.delete(ref));

/**
 * Returns the element that a ref names, while it is in the page.
 * @param {number} ref
 */
function elementOf(ref) {
  const element = elements.get(ref)?.deref();
  if (!element?.isConnected) throw `e${ref} is no longer in the page, so nothing was done; use \`text\` for the current refs`;
  return /** @type {HTMLElement} */ (element);
}

/** @param {string | null | undefined} text */
const collapseSpaces = (text) => (text ? text.replace(/\s+/g, " ").trim().toWellFormed() : "");

/**
 * Returns a label's words, without those of a field inside it.
 * @param {Node} node
 * @returns {string}
 */
function wordsOf(node) {
  if (node instanceof Text) return node.data;
  if (node instanceof HTMLSlotElement) return node.assignedNodes({ flatten: true }).map(wordsOf).join("");
  if (!(node instanceof Element) || node.matches("select, textarea, script, style, [aria-hidden=true]")) return "";
  const label = node.getAttribute("aria-label") ?? node.getAttribute("alt");
  return label === null ? Array.from(node.childNodes, wordsOf).join("") : ` ${label} `;
}

/**
 * Returns the name that an author gave an element outright.
 * @param {Element} element
 */
function ownName(element) {
  const ids = element.getAttribute("aria-labelledby")?.split(/\s+/);
  const root = /** @type {Document} */ (ids && element.getRootNode());
  const named = ids?.map((id) => root.getElementById(id)).map((label) => (label ? wordsOf(label) : ""));
  return collapseSpaces(named?.join(" ")) || collapseSpaces(element.getAttribute("aria-label"));
}

/** @param {Element} element */
function roleOf(element) {
  const tag = element.localName;
  const given = element.getAttribute("role")?.split(" ")[0];
  let role = given && (NAMED_BY_TEXT.has(given) || FIELDS.has(given) || GROUPS.has(given)) ? given : ROLE_OF_TAG.get(tag);
  if (tag === "input") role ??= ROLE_OF_INPUT.get(/** @type {HTMLInputElement} */ (element).type) ?? "textbox";
  else if (tag === "a" && element.hasAttribute("href")) role ??= "link";
  else if (element.hasAttribute("contenteditable") && /** @type {HTMLElement} */ (element).isContentEditable) role ??= "textbox";
  // A table that lays out a whole page has no rows of data.
  return role === "row" && element.querySelector("table, form, h1, h2, h3") ? undefined : role;
}

/**
 * Returns whether a row's cells hold only text, so that the browser can read it in one step.
 * @param {Element} row
 */
function isPlainRow(row) {
  if (!row.firstElementChild || row.querySelector(":scope > * > *, [onclick], [role], [contenteditable], [colspan], [rowspan]")) return false;
  return [row.firstElementChild, ...row.querySelectorAll("[class], [style]")].every((cell) => getComputedStyle(cell).cursor !== "pointer");
}

/**
 * Returns a field's value, if it has one, and the words for its states.
 * @param {Element} element
 * @param {string} role
 * @returns {[string | null, string]}
 */
function stateOf(element, role) {
  const flags = ARIA_FLAGS.filter((name) => element.getAttribute(`aria-${name}`) === "true" || (name === "disabled" && element.matches(":disabled")));
  if (element.getAttribute("aria-expanded") === "false") flags.push("collapsed");
  if (/scending$/.test(element.getAttribute("aria-sort") ?? "")) flags.push(element.getAttribute("aria-sort") === "ascending" ? "ascending" : "descending");
  if (role === "radio" && element.hasAttribute("aria-posinset")) flags.push(`${Number(element.getAttribute("aria-posinset"))} of ${Number(element.getAttribute("aria-setsize"))}`);
  if (element.localName === "summary") flags.push(element.parentElement?.hasAttribute("open") ? "expanded" : "collapsed");
  let value = element.getAttribute("aria-valuetext") ?? element.getAttribute("aria-valuenow");
  if (element instanceof HTMLSelectElement) {
    value = Array.from(element.selectedOptions, (option) => option.label).join(", ");
    const labels = Array.from(element.options, (option) => collapseSpaces(option.label));
    if (element.multiple) flags.push("multiple");
    flags.push(`options=${JSON.stringify(labels.slice(0, MAX_OPTIONS))}${labels.length > MAX_OPTIONS ? ` and ${labels.length - MAX_OPTIONS} more` : ""}`);
  } else if (element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement) {
    const input = /** @type {HTMLInputElement} */ (element);
    if (role === "file") value = Array.from(input.files ?? [], (file) => file.name).join(", ");
    else if (FIELDS.has(role)) value = input.value && (maskedAs(input) ?? (input.type === "password" ? "••••" : input.value));
    if (role === "textbox" && !["text", "textarea", "email"].includes(input.type)) flags.push(input.type);
    if (input.checked) flags.push("checked");
    if (input.readOnly) flags.push("readonly");
    if (input.required) flags.push("required");
    if (input.matches(":user-invalid")) flags.push(`invalid=${JSON.stringify(collapseSpaces(input.validationMessage))}`);
  } else if (element instanceof HTMLProgressElement || element instanceof HTMLMeterElement) {
    value = `${element.value} of ${element.max}`;
  } else if (FIELDS.has(role)) {
    // An editor's paragraphs are its lines, and the browser would put a blank line between them.
    const parts = [...element.childNodes].every((node) => node instanceof HTMLParagraphElement || node instanceof HTMLDivElement) ? element.children : [element];
    value ??= Array.from(parts, (part) => /** @type {HTMLElement} */ (part).innerText?.replace(/\n$/, "")).join("\n").trimEnd();
  }
  return [value ? value.toWellFormed() : null, [...new Set(flags)].join(" ")];
}

/**
 * Returns whether all of a text is in the names of several controls.
 * @param {string} text
 * @param {Line[]} inner
 */
function isMadeOf(text, inner) {
  const names = inner.filter((line) => line[3] && line[2] && text.includes(line[2])).map((line) => line[2]);
  return names.length > 1 && !names.reduce((rest, name) => rest.replace(name, ""), text).trim();
}

/**
 * Says where the middle of a shape is in its drawing, and how large the shape is. Text also has its colour here.
 * @param {DOMRect} drawing
 * @param {Element} shape
 */
function placeIn(drawing, shape) {
  const { left, top, width, height } = shape.getBoundingClientRect();
  const size = `${Math.round(width)}x${Math.round(height)}`;
  const colour = shape instanceof SVGTextElement ? `${fillName(shape)} ` : "";
  return shape instanceof SVGSVGElement ? size : `${colour}at ${Math.round(left + width / 2 - drawing.left)},${Math.round(top + height / 2 - drawing.top)} ${size}`;
}

/**
 * Returns JSON: the title, the lines and the next unused ref.
 * @param {number} next The first ref that this document may give out.
 * @param {boolean} withLinks
 */
function read(next, withLinks) {
  /** @type {Line[]} */
  const lines = [];
  /** @type {Map<Element, string>} An element's own list of labels would search the document each time. */
  const labels = new Map();
  /** The words met since the last line, and whether they go into an enclosing element's name. */
  let words = "";
  let isNaming = false;
  /** Whether the spaces that those words start with are shown, as in code. */
  let isIndented = false;
  let depth = 0;
  /** @type {number[]} For each column of the table being read, how many more rows a cell above reaches down. */
  let spans = [];
  let column = 0;

  /** @param {Document | ShadowRoot} root */
  function enter(root) {
    watchRoot(root);
    for (const label of root.querySelectorAll("label")) {
      const control = label.control;
      if (control) labels.set(control, `${labels.get(control) ?? ""} ${wordsOf(label)}`);
    }
  }

  /** @param {Element} element */
  function refOf(element) {
    let ref = refs.get(element);
    if (!ref) {
      refs.set(element, (ref = next++));
      elements.set(ref, new WeakRef(element));
      refCleanup.register(element, ref);
    }
    return ref;
  }

  /** Returns the space to put between words. No space is needed after the bar between two cells. */
  const space = (before = words) => (before.endsWith("|") ? "" : " ");

  function nextColumn() {
    words = `${words.trimEnd()}|`;
    column += 1;
  }

  /** @param {Element} cell */
  function startCell(cell) {
    if (cell.previousElementSibling) nextColumn();
    while (spans[column] > 0) nextColumn();
  }

  /** @param {Element} cell */
  function endCell(cell) {
    const { colSpan = 1, rowSpan = 1 } = /** @type {HTMLTableCellElement} */ (cell);
    for (let part = 0; part < colSpan; part++) {
      if (part) nextColumn();
      spans[column] = rowSpan;
    }
  }

  /** @type {Map<Element | null, number>} The last number of each ordered list. */
  const counts = new Map();
  /** @param {HTMLLIElement} item */
  function numberOf(item) {
    const list = item.parentElement;
    if (!(list instanceof HTMLOListElement) || list.reversed || getComputedStyle(item).listStyleType === "none") return "";
    counts.set(list, item.value || (counts.get(list) ?? list.start - 1) + 1);
    return `${counts.get(list)}. `;
  }

  function endLine() {
    if (isNaming) return void (words += space());
    const text = collapseSpaces(words);
    if (text) lines.push([depth, "", (isIndented ? (/^[ \t]*/.exec(words)?.[0] ?? "") : "") + text]);
    words = "";
    isIndented = false;
  }

  /**
   * @param {Element} element
   * @param {number} level
   * @param {boolean} showsText
   * @param {Surroundings} around
   * @param {boolean} keepsLines
   */
  function children(element, level, showsText, around, keepsLines) {
    const shadow = element.shadowRoot ?? closedRoots.get(element);
    if (shadow) enter(shadow);
    /** @param {Node} node */
    const child = (node) => {
      if (node.nodeType === Node.ELEMENT_NODE) return visit(/** @type {Element} */ (node), level + 1, around);
      if (node.nodeType !== Node.TEXT_NODE || !showsText) return;
      const { data } = /** @type {Text} */ (node);
      if (!keepsLines) return void (words += data);
      data.split("\n").forEach((line, index) => (index && endLine(), (isIndented ||= !words && line !== ""), (words += line)));
    };
    const assigned = element instanceof HTMLSlotElement ? element.assignedNodes() : [];
    if (assigned.length) return assigned.forEach(child);
    if (element instanceof HTMLDetailsElement && !element.open) return element.querySelectorAll(":scope > summary").forEach(child);
    for (let node = (shadow ?? element).firstChild; node && lines.length < MAX_LINES; node = node.nextSibling) child(node);
  }

  /**
   * @param {Element} element
   * @param {number} level
   * @param {Surroundings} around
   * @returns {void}
   */
  function visit(element, level, around) {
    const tag = element.localName;
    if (level > MAX_LEVELS || SKIPPED_TAGS.has(tag)) return;
    const hasAttributes = element.hasAttributes();
    if (hasAttributes && (element.hasAttribute("inert") || element.getAttribute("hidden") === "until-found")) return;
    if (hasAttributes && element.getAttribute("aria-hidden") === "true" && !isHiddenControl(element, around)) return;
    const style = getComputedStyle(element);
    const display = style.display;
    // A styled label often stands in for a control that is hidden.
    const hasStandIn = tag === "input" && labels.has(element) && element.matches("[type=checkbox], [type=radio], [type=file]");
    if (display === "none" && !hasStandIn) return;
    // A list with no size is there only for screen readers, beside the one that is drawn.
    if (hasAttributes && element.getAttribute("role") === "listbox" && !element.clientWidth && !element.clientHeight && style.overflowY === "hidden") return;
    const isVisible = hasStandIn || style.visibility === "visible";
    const isLabel = element instanceof HTMLLabelElement && element.control !== null;
    const ownRole = isVisible ? roleOf(element) : undefined;
    const isText = ownRole === "row" || ownRole === "heading" || ownRole === "alert";
    const implied = isVisible && !isLabel && level > 1 && (!ownRole || isText) ? impliedRole(element, style, around) : undefined;
    const role = ownRole ?? implied;
    const isControl = IMPLIED_CONTROLS.has(implied ?? "");
    const within = inside(element, style, around, isLabel || WHOLE_CONTROLS.has(role ?? "") ? "control" : isControl || role === "treeitem" ? "handler" : "other");
    const keepsLines = tag === "pre" || (tag !== "td" && tag !== "tr" && style.whiteSpaceCollapse === "preserve");
    const isCell = isNaming && (display === "table-cell" || (hasAttributes && /cell$|header$/.test(element.getAttribute("role") ?? "")));
    if (isCell) startCell(element);

    if (!role) {
      if (tag === "img" || tag === "svg") {
        const name = isVisible && (ownName(element) || collapseSpaces(element.getAttribute("alt") ?? element.querySelector("title")?.textContent));
        if (name && isNaming) words += `${space()}${name} `;
        else if (name) (endLine(), lines.push([depth, "img", name]));
        if (name || tag === "img") return;
      }
      const isBlock = tag === "br" || !(display === "inline" || display === "contents");
      const [before, after] = MARKS.get(tag) ?? ["", ""];
      if (isBlock && !isCell) display.startsWith("inline") ? (words += " ") : endLine();
      words += element instanceof HTMLLIElement ? numberOf(element) : before;
      children(element, level, isVisible && !(isLabel && !isNaming), within, keepsLines);
      words += after;
      if (isCell) endCell(element);
      else if (isBlock) display.startsWith("inline") ? (words += " ") : endLine();
      return;
    }

    endLine();
    const isOnlyText = isText && !implied;
    const name = (hasAttributes && ownName(element)) || collapseSpaces(labels.get(element));
    /** @type {Line} */
    const line = isOnlyText && !hasAttributes ? [depth, role, name] : [depth, role, name, isOnlyText ? 0 : refOf(element), ...stateOf(element, role)];
    const index = lines.push(line) - 1;
    const isIcon = tag === "svg" && role !== "drawing";
    const isLeaf = tag === "input" || tag === "select" || role === "iframe" || isIcon || (FIELDS.has(role) && !(role === "combobox" && element.querySelector("input")));
    if (role === "row") [spans, column] = [element.previousElementSibling ? spans.map((rows) => rows - 1) : [], 0];
    if (tag === "tr" && !name && !spans.some((rows) => rows > 0) && isPlainRow(element) && !mayActInRow(element, within)) {
      line[2] = collapseSpaces(/** @type {HTMLElement} */ (element).innerText.replaceAll("\t", "|"));
    } else if (!isLeaf) {
      const outerWords = words;
      const wasNaming = isNaming;
      words = "";
      isNaming = NAMED_BY_TEXT.has(role) || isControl;
      depth++;
      children(element, level, true, within, keepsLines && !isNaming);
      const text = isNaming ? collapseSpaces(words) : (endLine(), "");
      // A name that says something else than the text hides none of it.
      if (name && text.length > 2 && !name.includes(text)) lines.push([depth, "", text]);
      depth--;
      line[2] ||= text;
      words = wasNaming ? `${outerWords}${space(outerWords)}${text} ` : "";
      isNaming = wasNaming;
      // A control that is nothing but one other control gets one line: the icon's goes, or else the wrapper's.
      const only = isControl && lines.length === index + 2 ? lines[index + 1] : undefined;
      if (only?.[3] && /^(icon|shape)$/.test(only[1]) && (!text || text === only[2])) lines.pop();
      else if (only?.[3] && (text ? text === only[2] : NAMED_BY_TEXT.has(only[1]))) line.splice(1, 5, .../** @type {Line} */ (lines.pop()).slice(1));
      // What is nothing but several controls holds them as an area does.
      else if (isControl && text && isMadeOf(text, lines.slice(index + 1))) line.splice(1, 2, "area", name);
    }
    if (isCell) endCell(element);
    if (tag === "input" && role === "button") line[2] ||= collapseSpaces(/** @type {HTMLInputElement} */ (element).value || element.getAttribute("alt") || element.getAttribute("type"));
    for (const attribute of ["placeholder", "title", "alt", "name"]) line[2] ||= collapseSpaces(element.getAttribute(attribute));
    if (!line[2] && !isOnlyText && role !== "row" && !GROUPS.has(role)) line[2] = collapseSpaces(guessName(element, IMPLIED_CONTROLS.has(line[1]) || NAMED_BY_TEXT.has(role)));
    const title = isControl && hasAttributes ? collapseSpaces(element.getAttribute("title")) : "";
    if (title && !line[2].includes(title)) line[5] = `${line[5]} title=${JSON.stringify(title)}`.trim();
    if (within.drawing && implied) line[5] = `${line[5]} ${placeIn(within.drawing.box, element)}`.trim();
    if (withLinks && element instanceof HTMLAnchorElement) line[5] = element.href;
  }

  enter(document);
  if (document.documentElement) visit(document.documentElement, 0, startSurvey());
  endLine();
  if (lines.length >= MAX_LINES) lines.push([0, "note", `The page has over ${MAX_LINES} lines, and the rest is left out.`]);
  resumeDrawing();
  return JSON.stringify({ title: collapseSpaces(document.title), lines, next });
}
