/** The browser tool on pages whose HTML does not say what can be acted on, and its ways to point. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { Browser, bundled, serve } from "./support/web.js";

const PICTURE = "url(\"data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' width='14' height='14'><circle cx='7' cy='7' r='7'/></svg>\")";
/** `say` writes what happened into the page. */
const SAY = "<p id=said></p><script>say = (words) => void (said.textContent = words)</script>";
const withoutNumbers = (page) => page.split("\n").slice(1).join("\n").replace(/\[e\d+\]/g, "[e]");

test("the browser's refs and pointer", async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  const show = async (t, page, routes = {}) => browser.open(await serve(t, { "/": SAY + page, ...routes }));
  const said = () => browser.eval("said.textContent");

  await t.test("names icons, also in a row that is itself clickable", async (t) => {
    const row = (name) => `<div class=mail>${name} <span class=trash></span><i class="fa fa-solid fa-star" aria-hidden=true></i></div>`;
    const page = await show(t, `<style>.trash { content: ${PICTURE} } .fa-star::before { content: "★" } .pin { display: inline-block; width: 16px; height: 16px; background: red; mask: ${PICTURE} }
      .mail { width: fit-content }</style>${row("Hi")}${row("Bye")}<span class="pin ml-2"></span>
      <button><svg class="lucide lucide-zoom-in" width=16 height=16 aria-hidden=true></svg></button>
      <script>for (const mail of document.querySelectorAll(".mail")) mail.addEventListener("click", ({ target }) => say(target.className))</script>`);
    const lines = (name) => `clickable "${name}" [e]\n icon "trash" [e]\n icon "star" [e]`;
    assert.equal(withoutNumbers(page), `${lines("Hi")}\n${lines("Bye")}\nicon "pin" [e]\nbutton "zoom-in" [e]`);
    for (const [name, target] of [["trash", "trash"], ["star", "fa fa-solid fa-star"], ["Hi", "mail"]]) assert.ok((await browser.click(name)).includes(`+ "${target}"`));
  });

  await t.test("finds what a listener further up is for", async (t) => {
    const page = await show(t, `<style>#board td { width: 30px; height: 30px }</style><table id=board>${"<tr><td><td><td>".repeat(2)}</table>
      <ul id=fruit><li>Apple<li>Pear</ul><p><b class=tag>Late</b> <b>plain</b>
      <svg width=200 height=100><circle cx=20 cy=30 r=10 fill=red /><line id=wire x1=50 y1=90 x2=190 y2=90 stroke=black stroke-width=3 /></svg>
      <script>
        fruit.addEventListener("click", ({ target }) => say(target.textContent));
        document.addEventListener("click", ({ target }) => target.closest(".tag") ? say("tag") : target.cellIndex >= 0 && say(target.cellIndex));
        document.querySelector("svg").addEventListener("click", ({ target }) => say(target.localName));
      </script>`);
    assert.match(page, /\n"plain"\ndrawing "" \[e\d+\] 200x100\n shape "red circle" \[e\d+\] at 20,30 20x20\n/);
    for (const [name, words] of [["row 2 column 3", "2"], ["Pear", "Pear"], ["Late", "tag"], ["red circle", "circle"], ["wire #000000 line", "line"]]) {
      await browser.click(name);
      assert.equal(await said(), words);
    }
  });

  await t.test("sees React's handlers and late listeners, and gives a page with no script no guesses", async (t) => {
    const app = `import { createRoot } from "react-dom/client";
      createRoot(document.body.appendChild(document.createElement("div"))).render(<><p id="late">Later</p><p>Text</p><div onClick={() => say("card")}><p>One</p><p>Two</p></div></>);`;
    await show(t, await bundled(app));
    await computer.call("wait", { text: "Later" });
    assert.equal(withoutNumbers(await browser.do("text")), '"Later"\n"Text"\nclickable "One Two" [e]');
    await browser.eval("late.addEventListener('mousedown', () => say('late'))");
    await browser.do("text");
    assert.equal(await browser.click("Later"), '+ "late"');
    const still = await browser.open(await serve(t, { "/": `<span style='content: ${PICTURE.replaceAll("'", "%27")}'></span><ul><li>A<li>B</ul>` }));
    assert.equal(withoutNumbers(still), '"A"\n"B"');
  });

  await t.test("reads closed shadow trees on any element, whenever they are made", async (t) => {
    await show(t, `<div id=first></div><section id=second><b>Light</b></section><div><template shadowrootmode=closed><a href=#>Declared</a></template></div>
      <script>
        const root = second.attachShadow({ mode: "closed" });
        root.innerHTML = "<slot></slot><span></span>";
        root.lastChild.attachShadow({ mode: "closed" }).innerHTML = "<i>Deep</i>";
        unused = '<template shadowrootmode="closed">';
      </script>`);
    await browser.eval(`first.attachShadow({ mode: "closed" }).innerHTML = "<u onclick=say('inside')>Late</u>"`);
    assert.equal(withoutNumbers(await browser.do("text")), 'clickable "Late" [e]\n"LightDeep"\nlink "Declared" [e]');
    assert.equal(await browser.click("Late"), '+ "inside"');
  });

  await t.test("drags to a ref, by a distance and through points, and clicks at a point or on words", async (t) => {
    await show(t, `<div draggable=true ondragstart="event.dataTransfer.setData('text', 'card')">Card</div>
      <div id=knob style="cursor:grab;width:20px;height:20px;background:blue"></div><canvas aria-label=Pad width=200 height=100></canvas>
      <p>Go <b>on</b>, go <b>on</b> <i>once</i></p>
      <div style=margin-top:2000px ondragover="return false" ondrop="say('got ' + event.dataTransfer.getData('text'))">Bin</div>
      <script>
        knob.onmousedown = (down) => addEventListener("mouseup", (up) => say([up.pageX - down.pageX, up.pageY - down.pageY]), { once: true });
        const pad = document.querySelector("canvas");
        pad.onmousedown = (event) => (path = [[event.offsetX, event.offsetY]]);
        pad.onmousemove = (event) => event.buttons && path.push([event.offsetX, event.offsetY]);
        pad.onmouseup = () => say([...new Set(path.map(String))].join(" "));
        onclick = ({ target }) => /^[BI]$/.test(target.tagName) && say(target.tagName + [...target.parentNode.children].indexOf(target));
      </script>`);
    assert.match(await browser.do("drag", { on: "knob blue", by: [40, -5] }), /\+ "40,-5"/);
    assert.match(await browser.do("click_ref", { on: "Pad", at: [30, 70] }), /\+ "30,70"/);
    assert.match(await browser.do("drag", { on: "Pad", at: [10, 10], through: [[100, 10]], to_at: [100, 80] }), /\+ "10,10 .*100,10 100,80"/);
    await browser.do("click_ref", { on: "Pad", at: [300, 1] }, /300,1 is outside e\d+, which is 200x100/);
    await browser.do("drag", { on: "Pad" }, /needs an end/);
    await browser.do("click_ref", { text: "on" }, /shows 2 times/);
    assert.match(await browser.do("click_ref", { text: "on", index: 1 }), /\+ "B1"/);
    await browser.do("drag", { on: "Card", to_text: "Nowhere" }, /does not show/);
    assert.match(await browser.do("drag", { on: "Card", to_text: "Bin" }), /\+ "got card"/);
    assert.equal(await browser.do("eval", { on: "Pad", js: "(element) => element.width" }), "200");
  });

  await t.test("clicks nothing else when hovering moves its target, and scrolls a disabled field and says how far", async (t) => {
    await show(t, `<style>div { height: 40px; cursor: pointer }</style><div id=gap style=height:0></div>
      <div onclick=say('upper')>Upper</div><div onmouseover="gap.style.height = '30px'; this.onmouseover = null" onclick=say('lower')>Lower</div>
      <textarea aria-label=Terms disabled style=height:100px>${"Line\n".repeat(100)}</textarea>`);
    assert.equal(await browser.click("Lower"), '+ "lower"');
    await browser.eval(`gap.nextElementSibling.onmouseup = () => (wrong = true); wrong = false;
      gap.nextElementSibling.nextElementSibling.onmousedown = () => (gap.style.height = "70px"); say("")`);
    await browser.click("Lower");
    assert.equal(await browser.eval("[said.textContent, wrong]"), '["lower",false]');
    assert.match(await browser.do("scroll", { on: "Terms" }), /^It is scrolled to 8\d of 1\d{3} pixels/);
  });

  await t.test("moves within a menu item that opened under the pointer before it goes to another", async (t) => {
    const over = Promise.withResolvers();
    await show(t, `<button onclick="menu.hidden = false">Open</button>
      <div id=menu hidden style=position:fixed;inset:0;background:white><button style=display:block;width:100%;height:80px onmouseover="fetch('/over')">First</button>
      <button onclick="say(moves)">Second</button></div><script>moves = new Set(); menu.onmousemove = ({ target }) => moves.add(target.textContent);
      moves.toString = () => [...moves].join()</script>`, { "/over": () => (over.resolve(), {}) });
    await browser.click("Open");
    await over.promise;
    assert.match(await browser.click("Second"), /\+ "First,Second"/);
  });

  await t.test("operates controls as component libraries build them", async (t) => {
    await show(t, `<style>.cross { display: inline-block; width: 0; overflow: hidden } .tab:hover .cross { width: 14px }</style>
      <div><input type=checkbox role=switch aria-label=Wifi id=wifi style="position:absolute;width:0;height:0;margin:0"><div style=height:20px onclick=wifi.click()></div></div>
      <div style=position:relative onclick=say('opened')><div><input role=combobox readonly aria-label=City></div><div style=position:absolute;inset:0>Pick</div></div>
      <div class=tab>Draft <span class=cross onclick=say('closed')>x</span></div>
      <button onmouseenter="setTimeout(() => say('menu'), 150)" onclick=list.append(list.firstChild)>More</button><div id=list><p>A<p>B<p>C</div>`);
    assert.match(await browser.do("check", { on: "Wifi" }), /~ switch "Wifi" \[e\d+\] checked/);
    assert.match(await browser.click("City"), /\+ "opened"/);
    assert.match(await browser.click("x"), /\+ "closed"/);
    assert.match(await browser.do("hover", { on: "More" }), /\+ "menu"/);
    assert.equal(await browser.click("More"), 'The order changed, and is now:\n  "B"\n  "C"\n  "A"');
  });

  await t.test("selects text for the keys to act on", async (t) => {
    await show(t, `<div contenteditable aria-label=Editor>One <i>two</i> three four</div><input aria-label=Field value="red green">`);
    assert.match(await browser.do("select_text", { text: "two", to_text: "three" }), /^9 characters are selected/);
    await browser.do("press", { combo: "ctrl+b" });
    assert.match(await browser.do("eval", { on: "Editor", js: "(editor) => editor.querySelector('b').textContent" }), /^two three$/);
    await browser.do("select_text", { on: "Field", text: "green" });
    assert.match(await browser.do("type", { text: "blue" }), /value="red blue"/);
  });

  await t.test("draws refs on a picture of the page or of an element, also in a frame, and leaves the page as it is", async (t) => {
    const inner = "<body style=margin:0><button style='width:100px;height:50px;border:0;background:lime'>In</button>";
    await show(t, "<iframe src=/inner style=margin:200px></iframe><script>changes = 0; new MutationObserver(() => changes++).observe(document, { subtree: true, childList: true, attributes: true })</script>", { "/inner": inner });
    await browser.eval("changes = 0");
    const { content, text } = await computer.call("browser", { action: "screenshot", ref: browser.refs.get("In") });
    assert.match(text, /^The picture is 400x200\. For `at` with e\d+, x = 0 \+ its x \/ 4\.000/);
    const colours = `const picture = await createImageBitmap(await (await fetch("data:image/png;base64,${content[0].data}")).blob());
      const context = new OffscreenCanvas(400, 200).getContext("2d");
      context.drawImage(picture, 0, 0);
      [[1, 1], [380, 180]].map(([x, y]) => context.getImageData(x, y, 1, 1).data.slice(0, 3).join())`;
    assert.equal(await browser.eval(colours), '["194,24,91","0,255,0"]');
    assert.equal((await computer.call("browser", { action: "screenshot" })).content[0].mimeType, "image/png");
    assert.equal(await browser.eval("changes"), "0");
  });

  await t.test("plays a phone, with a finger", async (t) => {
    const page = (request) => `${SAY}<meta name=viewport content=width=device-width><p>${/Mobile/.test(request.headers["user-agent"])}</p>
      <button ontouchend="kind = 'touch'" onclick="say([kind, innerWidth, matchMedia('(pointer: coarse)').matches])">Tap</button>
      <p id=card style=touch-action:none>Swipe</p><script>kind = "mouse"; card.ontouchend = (event) => say(Math.round(event.changedTouches[0].clientX))</script>`;
    const origin = await serve(t, { "/": page });
    await browser.do("resize", { phone: true });
    assert.match(await browser.open(origin), /"true"/);
    assert.equal(await browser.click("Tap"), '+ "touch,390,true"');
    assert.match(await browser.do("drag", { on: "Swipe", by: [100, 0] }), /\+ "295"/);
    await browser.do("resize");
    assert.match(await browser.open(origin), /"false"/);
    assert.match(await browser.click("Tap"), /^\+ "mouse,\d{4},false"$/);
  });

  await t.test("takes a dev server's own certificate on loopback, and nowhere else", async (t) => {
    const { site } = computer;
    await site.run("openssl", ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=dev", "-keyout", "key.pem", "-out", "cert.pem"]);
    const [key, cert] = await Promise.all(["key.pem", "cert.pem"].map((name) => readFile(join(site.folder, name))));
    const server = createServer({ key, cert }, (_, response) => response.end("Safe")).listen(0, "127.0.0.1");
    await once(server, "listening");
    t.after(() => server.close().closeAllConnections());
    for (const host of ["localhost", "127.0.0.1", "app.localhost"]) assert.match(await browser.open(`https://${host}:${server.address().port}`), /"Safe"/);
    // This address leads to the same server, and is not one of loopback's names.
    await browser.do("navigate", { url: `https://[::ffff:127.0.0.1]:${server.address().port}` }, /ERR_CERT/);
  });
});
