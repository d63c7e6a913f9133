/**
 * Brings a part of the page up to what the hub now sends, in place. Only what differs from the hub's last version is
 * touched, so what was typed, focused, opened or added here stays as it is.
 */

/** @type {WeakMap<Node, Node>} For each node that came from the hub, that node as the hub last sent it. */
const lastSent = new WeakMap();

/**
 * Records that `node` is as the hub sent it. Call this before a script has changed it.
 * @param {Node} node
 * @param {Node} sent
 */
export function track(node, sent = node.cloneNode(true)) {
  lastSent.set(node, sent);
  node.childNodes.forEach((child, index) => track(child, sent.childNodes[index]));
}

/**
 * Nodes with the same identity are versions of each other, in their order.
 * @param {Node} node
 */
const identity = (node) => (node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("data-key")} ${node.getAttribute("name")}` : node.nodeName);

/**
 * @param {Node} node
 * @param {Node} fresh
 * @returns {boolean} Whether anything changed.
 */
export function patch(node, fresh) {
  const sent = /** @type {Node} */ (lastSent.get(node));
  if (sent.isEqualNode(fresh)) return false;
  lastSent.set(node, fresh);
  if (node instanceof Element) {
    patchAttributes(node, /** @type {Element} */ (sent), /** @type {Element} */ (fresh));
    patchChildren(node, fresh);
  } else {
    node.nodeValue = fresh.nodeValue;
  }
  return true;
}

/**
 * @param {Element} node
 * @param {Element} sent
 * @param {Element} fresh
 */
function patchAttributes(node, sent, fresh) {
  for (const name of new Set([...sent.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === sent.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

/**
 * @param {Element} parent
 * @param {Node} fresh
 */
function patchChildren(parent, fresh) {
  const tracked = [...parent.childNodes].filter((child) => lastSent.has(child));
  const unmatched = Map.groupBy(tracked, (child) => identity(/** @type {Node} */ (lastSent.get(child))));
  const pairs = [...fresh.childNodes].map((wanted) => ({ wanted, child: unmatched.get(identity(wanted))?.shift() }));
  for (const gone of [...unmatched.values()].flat()) gone.remove();

  const staying = tracked.filter((child) => child.parentNode === parent);
  const end = staying.at(-1)?.nextSibling ?? (staying.length > 0 ? null : parent.firstChild);
  for (const { wanted, child } of pairs) {
    const node = child ?? document.importNode(wanted, true);
    if (child) patch(child, wanted);
    else track(node, wanted);
    // A node that is moved loses its focus, so one that is in its place is left there.
    const place = staying.indexOf(/** @type {ChildNode} */ (node));
    if (place !== 0) parent.insertBefore(node, staying[0] ?? end);
    if (place >= 0) staying.splice(place, 1);
  }
}
