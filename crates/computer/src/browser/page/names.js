/** Makes up a name for something that has no text and no label, from what its author called it and how it is drawn. */
/* exported guessName, fillName */

/** The icon sets that put an icon's name in a class, after a prefix. */
const ICON_CLASS = /^(?:fa|bi|mdi|ri|ti|pi|ph|bx|codicon|glyphicon|lucide|feather|octicon|anticon|tabler-icon|(?:\w+-)?icon)-{1,2}([a-z].*)$/;
const ICON_STYLE = /^(solid|regular|light|thin|duotone|brands|fw|xs|sm|md|lg|xl|small|large|only|button)$/;
/** Classes that say how something looks and not what it is, and those that a build has hashed. */
const STYLING_CLASS =
  /[:[\]/%]|^-?([mp][trblxyse]?|[wh]|size|min|max|text|bg|border|rounded|shadow|gap|items|justify|font|opacity|cursor|z|inset|fill|stroke|css|sc|jsx|svelte|ng|ui-(state|corner|widget))-|^(flex|grid|block|inline|inline-\w+|relative|absolute|rounded|border|shadow|icon|fa[srlb]?|bi|btn)$|\d[a-zA-Z]+\d|^(is|has)-|-root$|-(fontSize|size|color)[A-Z]|-id-\d|^_r_/;
const TELLING_DATA = /^data-(action|cmd|command|name|key|id|index|value|type|colou?r|date|day|row|col|column|x|y|(bs-)?(toggle|dismiss))$/;
const MAX_WORDS = 3;

/** @param {string | null | undefined} address */
function fileName(address) {
  return address && !address.includes("data:") ? (/([^/#"]+?)(\.\w+)?(\?[^#]*)?("\).*)?$/.exec(address)?.[1] ?? "") : "";
}

/**
 * Returns the name that an icon set or a test gave an element.
 * @param {Element} element
 */
function iconName(element) {
  const given = ["aria-label", "alt", "title", "data-icon", "icon"].map((name) => element.getAttribute(name)).find(Boolean);
  const ofClass = [...element.classList].map((name) => ICON_CLASS.exec(name)?.[1]).find((name) => name && !ICON_STYLE.test(name));
  const ofTest = element.getAttribute("data-testid")?.replace(/Icon$/, "");
  const ofSymbol = element instanceof SVGUseElement && fileName(element.href.baseVal).replace(/^icon-/, "");
  return given || (element instanceof SVGTitleElement && element.textContent) || ofClass || ofTest || ofSymbol || "";
}

/** @param {string} colour As the browser computes it. */
function colourName(colour) {
  const [red, green, blue, alpha] = colour.match(/[\d.]+/g)?.map(Number) ?? [];
  return colour.startsWith("rgb") && alpha !== 0 ? `#${[red, green, blue].map((part) => part.toString(16).padStart(2, "0")).join("")}` : "";
}

/** @param {SVGElement} element */
function fillName(element) {
  const written = element.getAttribute("fill") ?? element.style.fill;
  return /^(?!none|currentColor)[a-z]+$/i.test(written) ? written : colourName(getComputedStyle(element).fill);
}

/**
 * Says what an element looks like or where it is, which tells it from others of its class.
 * @param {Element} element
 * @param {boolean} withColour
 */
function appearance(element, withColour) {
  const style = getComputedStyle(element);
  if (element instanceof HTMLTableCellElement) return `row ${/** @type {HTMLTableRowElement} */ (element.parentElement).rowIndex + 1} column ${element.cellIndex + 1}`;
  if (element instanceof SVGGeometryElement) return element.localName === "path" && !withColour ? "" : `${fillName(element)} ${element.localName}`;
  return withColour && element instanceof HTMLElement ? (/^[a-z]+$/.exec(element.style.backgroundColor)?.[0] ?? colourName(style.backgroundColor)) : "";
}

/**
 * @param {Element} element
 * @param {boolean} isDrawn Whether the element is a control or a picture, whose parts may tell what it is.
 */
function guessName(element, isDrawn) {
  const parts = [element, ...(isDrawn ? [...element.querySelectorAll("*")].slice(0, 6) : [])];
  const ofIcon = parts.map(iconName).find(Boolean);
  if (ofIcon) return ofIcon;
  const ownWords = (/** @type {Element} */ part) => {
    const style = getComputedStyle(part);
    const data = part.getAttributeNames().filter((name) => TELLING_DATA.test(name)).map((name) => part.getAttribute(name) ?? "");
    const picture = part instanceof HTMLImageElement ? part.currentSrc : [style.content, style.maskImage, style.backgroundImage].find((value) => value.startsWith("url("));
    const words = [part.id, ...part.classList].filter((word) => !STYLING_CLASS.test(word));
    if (!isDrawn) return words.slice(0, 1);
    // A picture's file often changes under the pointer, so it is the last resort.
    return [...words.slice(0, MAX_WORDS), ...data.filter((value) => value.length < 24 && !part.id.endsWith(value)).slice(0, 2), words.length ? "" : fileName(picture)].filter(Boolean);
  };
  const words = parts.map(ownWords).find((own) => own.length) ?? [];
  // A colour tells a swatch from the others of its class. On anything else it would only change under the pointer.
  const isAlike = (/** @type {Element | null} */ other) => element.classList.length > 0 && other?.classList[0] === element.classList[0];
  const needsColour = !words.length || /** @type {HTMLElement} */ (element).style.backgroundColor !== "" || isAlike(element.previousElementSibling) || isAlike(element.nextElementSibling);
  const look = isDrawn ? appearance(element.localName === "g" || (element.localName === "svg" && element.childElementCount === 1) ? (element.firstElementChild ?? element) : element, needsColour) : "";
  const glyph = isDrawn && !words.length ? /^"([^\p{Co}]+)"$/u.exec(getComputedStyle(element, "::before").content)?.[1] : "";
  return [...new Set([...words, glyph, look])].join(" ");
}
