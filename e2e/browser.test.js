/** The browser tool, on real Chromium and sites served on loopback. */
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { Computer } from "./support/computer.js";
import { run, Site } from "./support/site.js";
import { Browser, bundled, serve } from "./support/web.js";

const FORM = `<title>Sign up</title><h1>Welcome</h1><p>Read the <a href=/terms>terms</a> first.<p hidden>Unseen<p>" [e1]
  <form method=post action=/done enctype=multipart/form-data aria-label=Account>
    <label>Name <input name=name value=old required></label> <input name=children type=number placeholder=Children>
    <label for=day>Day</label><input id=day name=day type=date> <textarea name=notes aria-label=Notes></textarea>
    <label>Size <select name=size><option>S<option disabled>M<option value=l>Large</select></label>
    <select name=tags multiple aria-label=Tags><option>a<option>b<option>c</select>
    <label><input type=checkbox name=agree style=display:none> Agree</label>
    <input type=file name=photo aria-label=Photo> <input type=file name=extra id=extra hidden>
    <button type=button onclick=extra.click()>Attach</button> <button>Send</button>
  </form>
  <style>#tip { display: none } #help:hover + #tip { display: block }</style><button id=help>Help</button><p id=tip>A tip</p>
  <script>
    fake = [];
    for (const type of ["click", "input", "change"]) addEventListener(type, (e) => e.isTrusted || fake.push(e.target.name), true);
  </script>`;

const APP = `import { useEffect, useState } from "react"; import { createRoot } from "react-dom/client";
  function App() {
    const [[items, setItems], [draft, setDraft], [route, setRoute]] = [useState(), useState(""), useState("/")];
    const load = (options) => fetch("/items", options).then((response) => response.json()).then(setItems);
    useEffect(() => void load(), []);
    if (!items) return "Loading";
    if (route === "/count") return <h1>{items.length} items</h1>;
    return <form onSubmit={(event) => (event.preventDefault(), load({ method: "POST", body: draft }), setDraft(""))}>
      <input aria-label="New" value={draft} onChange={(event) => setDraft(event.target.value.toUpperCase())} />
      <button disabled={!draft}>Add</button>
      {items.map((item) => <p key={item}><button type="button" onClick={() => setItems(items.filter((it) => it !== item))}>Drop {item}</button></p>)}
      <span style={{ cursor: "pointer" }} onClick={() => (history.pushState(0, "", "/count"), setRoute("/count"))}>Count</span>
    </form>;
  }
  createRoot(document.body.appendChild(document.createElement("div"))).render(<App />);`;

/** A button that writes what happened to it into the page. */
const button = (name, attributes = "") => `<button ${attributes} onclick="this.after(event.isTrusted && ' ${name} got it')">${name}</button>`;

test("the browser", async (t) => {
  const computer = await Computer.native(t);
  const browser = new Browser(computer);
  /** Opens a page of a site of its own. */
  const show = async (t, page, routes = {}) => browser.open(await serve(t, { "/": page, ...routes }));
  assert.deepEqual(await computer.route("GET", "/pages"), { status: 200, body: { pages: [] } });

  await t.test("fills in a form, with trusted input and small answers", async (t) => {
    let sent;
    const done = async ({ body, headers }) => ((sent = await new Response(body, { headers }).formData()), "<title>Done</title>Thank you");
    const page = await show(t, FORM, { "/done": done });
    assert.match(page, /^page "Sign up" http:\/\/localhost:\d+\/\nheading "Welcome"\n"Read the"\nlink "terms" \[e1\]\n"first."\n"\\" \[e1\]"\nform "Account" \[e2\]\n textbox "Name" \[e3\] value="old" required\n/);
    assert.equal(await browser.do("fill", { on: "Name", text: "" }), '~ textbox "Name" [e3] required');
    assert.match(await browser.click("Send"), /textbox "Name" .* invalid="Please fill out this field."/);
    assert.equal(await browser.do("fill", { on: "Name", text: "하늘 🙂" }), '~ textbox "Name" [e3] value="하늘 🙂" required');
    await browser.do("fill", { on: "Children", text: "two" }, /takes only a number/);
    await browser.do("fill", { on: "Day", text: "31/01/2026" }, /such as 2026-01-31/);
    await browser.do("fill", { on: "Send", text: "x" }, /not a field/);
    await browser.do("select", { on: "Size", value: "XL" }, /no option "XL".*"Large"/);
    await browser.do("upload", { on: "Photo", path: "/etc/passwd" }, /outside the home/);
    await computer.exec("echo one > a.txt; echo two > b.txt");
    const step = (action, name, rest) => ({ action, ref: browser.refs.get(name), ...rest });
    const steps = [step("fill", "Children", { text: "2" }), step("fill", "Day", { text: "2026-01-31" }), step("fill", "Notes", { text: "a\nb" })];
    steps.push(step("select", "Size", { value: "large" }), step("select", "Tags", { values: ["a", "c"] }), step("check", "Agree"), step("check", "Agree"));
    steps.push(step("upload", "Photo", { path: "a.txt" }), step("upload", "Attach", { path: "b.txt" }));
    assert.match(await browser.do("batch", { steps }), /~ checkbox "Agree" \[e\d+\] checked\n~ file "Photo" \[e\d+\] value="a.txt"$/);
    assert.equal(await browser.do("hover", { on: "Help" }), '+ "A tip"');
    // A date's picker and several options at once are set by script, and the page itself clicks `extra`.
    assert.equal(await browser.eval("[...new Set(fake)]"), '["day","tags","extra"]');
    assert.match(await browser.do("links"), /\nlink "terms" \[e1\] http:\/\/localhost:\d+\/terms$/);

    assert.match(await browser.do("press", { on: "Name", combo: "enter" }), /^page "Done" .*\/done\n"Thank you"$/);
    const values = await Promise.all([...sent].map(async ([name, value]) => `${name}=${await (value.text?.() ?? value)}`));
    assert.equal(values.join(), "name=하늘 🙂,children=2,day=2026-01-31,notes=a\r\nb,size=l,tags=a,tags=c,agree=on,photo=one\n,extra=two\n");
    await browser.click("Send", /is not in the page as it is now/);
    assert.match(await browser.do("back"), /^page "Sign up"/);
    assert.match(await browser.click("terms"), /\/terms \(HTTP 404\)\n"Not here"/);
    await browser.do("forward", {}, /no page to go to/);
    assert.match(await browser.do("reload"), /"Not here"/);
  });

  await t.test("drives a React app, and a stale ref clicks nothing", async (t) => {
    const items = ["A", "B"];
    assert.match(await show(t, await bundled(APP), { "/items": ({ body }) => (body && items.push(body), items) }), /button "Drop B"/);
    assert.match(await browser.do("fill", { on: "New", text: "milk" }), /^~ textbox "New" \[e\d+\] value="MILK"\n~ button "Add" \[e\d+\]$/);
    assert.match(await browser.click("Add"), /\+ button "Drop MILK"/);
    assert.deepEqual(items, ["A", "B", "MILK"]);
    assert.match(await browser.click("Drop A"), /^- button "Drop A" \[e\d+\]$/);
    await browser.click("Drop A", /no longer in the page/);
    assert.match(await browser.click("Count"), /\/count\n\+ heading "2 items"/);
  });

  await t.test("reaches into frames, shadow trees and editors", async (t) => {
    const shadow = (mode) => `<x-${mode}></x-${mode}><script>customElements.define("x-${mode}", class extends HTMLElement {
      connectedCallback() { this.attachShadow({ mode: "${mode}" }).innerHTML = ${JSON.stringify(button(mode))} } })</script>`;
    const frame = (host, path) => (request) => `<iframe style="margin-top:1500px;border:9px solid;padding:7px" width=500 src=//${host}:${request.socket.localPort}${path}></iframe>`;
    const top = (request) => `${shadow("open")}${shadow("closed")}<div contenteditable aria-label=Editor><b>Old</b> words</div>
      <iframe srcdoc="${button("same").replaceAll('"', "&quot;")}"></iframe>${frame("other.localhost", "/outer")(request)}`;
    await show(t, top, { "/outer": (request) => `<input aria-label=Far>${button("cross")}${frame("127.0.0.1", "/inner")(request)}`, "/inner": button("nested") });
    for (const name of ["open", "closed", "nested", "same", "cross"]) assert.equal(await browser.click(name), `+ "${name} got it"`);
    assert.match(await browser.do("fill", { on: "Far", text: "across" }), /^~ textbox "Far" \[e\d+\] value="across"$/);
    assert.match(await browser.do("fill", { on: "Editor", text: "New" }), /^~ textbox "Editor" \[e\d+\] value="New"$/);
  });

  await t.test("waits for an element that is off screen, moving or covered, and clicks nothing else", async (t) => {
    const dodge = `onpointermove="trap.hidden = false" onpointerover="trap.hidden = false"`;
    await show(t, `<style>@keyframes slide { from { margin-left: 900px } }</style><div style="position:fixed;top:40%;height:20%;width:100%;background:red"></div>
      <button onclick="slider.style.animation = 'slide 1s'">Go</button>${button("slider", "id=slider")}
      <p style=position:relative>${button("under")}<span id=veil style=position:absolute;inset:0>Cookies?</span></p>
      <p style=position:relative>${button("shy", dodge)}${button("trap", "id=trap hidden style=position:absolute;inset:0")}</p>
      ${button("off", "disabled")}<p style=margin:3000px>${button("far")}`);
    await browser.click("Go");
    assert.equal(await browser.click("slider"), '+ "slider got it"');
    await browser.click("under", /is covered by <span id="veil"> "Cookies\?", so nothing was done/);
    await browser.click("shy", /is covered by <button id="trap">/);
    await browser.click("off", /is disabled/);
    assert.match(await browser.click("far"), /\+ "far got it"/);
    assert.doesNotMatch(await browser.do("text"), /(under|trap|shy|off) got it/);
  });

  await t.test("keeps the meaning of text, waits for a fade, and is held up by no prompt of the browser's", async (t) => {
    const page = await show(t, `<p>10<sup>3</sup> <del>$20</del> $10<ol start=5><li>Five<li>Six</ol><pre>if x:\n    <b>return</b> 1</pre>
      <table><tr><td>Mo<td>Tu<td>We<tr><td colspan=2>Trip<td rowspan=2>4<tr><td rowspan=2>a<td>b<tr><td>D<td>E</table>
      <div contenteditable aria-label=Editor><p>One</p><p><br></p><p>Two</p></div><button class=next-month></button>
      <div id=veil style="opacity:0;transition:opacity .2s" ontransitionend="modal.hidden = false"></div><p id=modal hidden>Sure?</p>
      <button onclick="veil.style.opacity = 1">Open</button><button onclick="print(); this.after('Printed')">Print</button>
      <button onclick="Notification.requestPermission().then((answer) => this.after(answer))">Notify</button>
      <input aria-label=Filter onkeyup="this.after(this.value)">
      <input aria-label=Box maxlength=1 oninput=this.nextSibling.focus()><input aria-label=Next maxlength=1>
      <form method=post><button>Post</button></form>`);
    const lines = ["10^3 ~~$20~~ $10", "5. Five", "6. Six", "if x:", "    return 1"].map((line) => `"${line}"`).join("\n");
    assert.ok(page.includes(lines) && page.includes(' "Mo|Tu|We"\n "Trip||4"\n "a|b"\n "|D|E"'), page);
    assert.match(page, /value="One\\n\\nTwo"\nbutton "next-month" \[e\d+\]/);
    assert.equal(await browser.click("Open"), '+ "Sure?"');
    assert.equal(await browser.click("Print"), '+ "Printed"');
    await browser.click("Notify");
    await computer.call("wait", { text: "denied", timeout: 50 });
    assert.match(await browser.do("fill", { on: "Filter", text: "abc" }), /\+ "abc"/);
    await browser.do("fill", { on: "Box", text: "12" }, /at most 1 characters/);
    assert.match(await browser.do("type", { on: "Box", text: "1한" }), /value="1"\n.*value="한"/);
    await browser.do("batch", { steps: [{ action: "click_ref", ref: browser.refs.get("Post") }, { action: "text" }] }, /nothing was done/);
    await browser.do("text", { selector: "table" }, /unknown field `selector`/);
    assert.equal(await browser.eval("() => 1 + 1"), "2");
    await browser.click("Post");
    await browser.do("reload", {}, /would send the form again/);
  });

  await t.test("follows pop-ups, and keeps tabs", async (t) => {
    const popup = `<title>Pop</title><button onclick="opener.document.body.append('Signed in'); window.close()">Allow</button>`;
    await show(t, `<title>Main</title><button onclick="window.open('/popup', '', 'width=400')">Sign in</button><a href=/popup target=_blank>More</a>`, { "/popup": popup });
    assert.match(await browser.click("Sign in"), /^The page opened tab 1.*\npage "Pop"/);
    assert.match(await browser.click("Allow"), /^Tab 1 closed.\n\+ "Signed in"$/);
    assert.match(await browser.click("More"), /page "Pop"/);
    assert.match(await browser.do("tab_new"), /page "" about:blank/);
    assert.match(await browser.do("tab_select", { index: 0 }), /^page "Main"/);
    assert.match(await browser.do("tabs"), /^0 "Main" \S+ \(current\)\n1 "Pop" \S+\n2 "about:blank" about:blank$/);
    assert.deepEqual((await computer.route("GET", "/pages")).body.pages.map((page) => page.title), ["Pop", "Main"]);
    await browser.do("tab_select", { index: 3 }, /there is no tab 3/);
    for (const index of [2, 1, 0]) await browser.do("tab_close", { index });
    assert.match(await browser.do("tabs"), /^0 "about:blank" about:blank \(current\)$/);
  });

  await t.test("gives a long page in parts, searched, or narrowed", async (t) => {
    const rows = Array.from({ length: 5000 }, (_, index) => `<tr><td>${index}<td>Name ${index}.<td>${index === 4321 ? "<button>Edit</button>" : ""}`);
    const first = await show(t, `<nav>${"<a href=/>Home</a>".repeat(20)}</nav><table><tr><th>Id<th>Name<th>${rows.join("")}</table>`);
    assert.ok(first.length < 6100 && first.includes("[20 lines; use text with this ref]\ntable"), first);
    let [all, part] = [first, first];
    for (let cursor; (cursor = /cursor (\d+)\]$/.exec(part)?.[1]); all += part) part = await browser.do("text", { cursor: Number(cursor) });
    assert.deepEqual([...all.matchAll(/Name (\d+)/g)].map((found) => Number(found[1])), [...rows.keys()]);
    assert.match(await browser.do("text", { find: "name 4321." }), /\ntable "" \[e\d+\]\n "Id\|Name\|"\n "4321\|Name 4321.\|Edit"\n {2}button "Edit" \[e\d+\]$/);
    assert.match(await browser.do("text", { ref: /navigation "" \[(e\d+)/.exec(first)[1] }), /^page .*\nnavigation .*(\n link "Home" \[e\d+\]){20}$/);
    await browser.do("scroll");
    assert.ok((await browser.eval("scrollY")) > 500);
    assert.doesNotMatch(await browser.do("console"), /Transition/);
  });

  await t.test("reads a page that never goes idle, waits for its text and tells its errors", async (t) => {
    const release = Promise.withResolvers();
    const page = `<p id=clock></p><img src=/never><p style=margin-top:3000px id=late></p><script>
      setInterval(() => (clock.textContent = Date.now()), 5); fetch("/never"); fetch("/missing"); console.error("Broken", "\\ud83d");
      fetch("/late").then(() => (late.innerHTML = "It <a href=/>has</a> come")); null.x</script>`;
    assert.match(await show(t, page, { "/never": () => {}, "/late": () => release.promise }), /^New errors or failed requests: 3.*\nThe page is still loading/);
    assert.match(await browser.do("console"), /console.error Broken .*\n.*uncaught TypeError.*\n"404 from GET http.*\/missing"$/);
    await computer.refused("wait", { text: "It has come", timeout: 0 }, /did not appear/);
    const waiting = computer.call("wait", { text: "It has come", timeout: 50 });
    release.resolve({});
    await waiting;
    assert.equal(await browser.eval("Promise.resolve({ a: await 1 })"), '{"a":1}');
    await browser.do("eval", { js: "missing()" }, /threw ReferenceError/);
  });

  await t.test("answers dialogs, and gets out of a loop of them, a hang and a crash", async (t) => {
    const [go, stuck] = [Promise.withResolvers(), Promise.withResolvers()];
    const origin = await serve(t, { "/go": () => go.promise, "/stuck": stuck.resolve, "/": `<button onclick="this.after(prompt('Who?'))">Ask</button><button onclick="for (;;) alert('Again')">Nag</button>
      <button onclick="for (;;);">Hang</button><button onclick="fetch('/go').then(() => { navigator.sendBeacon('/stuck'); for (;;); })">Wedge</button>
      <button onclick="onbeforeunload = (event) => event.preventDefault()">Cling</button>` });
    await browser.open(origin);
    assert.match(await browser.click("Ask"), /^A dialog is open: prompt "Who\?"/);
    await browser.click("Nag", /A dialog is open/);
    assert.equal(await browser.do("dialog_accept", { text: "Me" }), '+ "Me"');
    await browser.do("dialog_accept", {}, /no dialog is open/);
    let answer = await browser.click("Nag");
    while (/dialog is open/.test(answer)) answer = await browser.do("dialog_dismiss");
    assert.match(answer, /opens dialogs in a loop/);

    await browser.open(origin);
    await browser.click("Cling");
    assert.match(await browser.open(`${origin}/away`), /A dialog is open: beforeunload/);
    await browser.do("dialog_dismiss");
    assert.match(await browser.do("text"), /button "Cling"/);
    await browser.open(origin);
    assert.match(await browser.do("dialog_accept"), /button "Hang"/);
    await browser.click("Hang", /did not answer for 10s, so its script was stopped/);
    await browser.click("Wedge");
    go.resolve({});
    await stuck.promise;
    assert.match(await browser.open(origin), /its tab was replaced[^]*button "Ask"/);

    await run("pkill", ["-KILL", "--session", await computer.browserSession(), "--full", "type=renderer"]);
    assert.match(await browser.do("reload"), /button "Ask"/);

    // A frozen spare process is still given to the next tab, and dies only once that tab is being set up.
    const frozen = (await run("pgrep", ["--session", await computer.browserSession(), "--full", "type=renderer"])).stdout.trim().split("\n");
    const signal = (name) => run("sh", ["-c", `kill -${name} ${frozen.join(" ")} || true`]);
    await signal("STOP");
    let isDone = false;
    const reloading = browser.do("reload").finally(() => (isDone = true));
    while (!isDone && !(await browser.do("tabs")).includes("about:blank"));
    await signal("KILL");
    assert.match(await reloading, /button "Ask"/);
    assert.match(await browser.do("tabs"), /^0 .* \(current\)$/);
  });

  await t.test("keeps downloads in their folder, and refuses addresses that lead to its own files", async (t) => {
    const file = (_, response) => response.setHeader("content-disposition", 'attachment; filename="../x"').end("data");
    const origin = await serve(t, { "/": "<a href=/file>Get</a>", "/file": file });
    await browser.open(origin);
    assert.match(await browser.click("Get"), /^Downloaded "Downloads\/[_x]+"/);
    assert.match(await browser.open(`${origin}/file`), /^Downloaded "Downloads\/[_x]+ \(1\)"/);
    const names = await readdir(join(computer.home, "Downloads"));
    assert.equal(await browser.do("downloads"), names.join("\n"));
    assert.equal(await readFile(join(computer.home, "Downloads", names[0]), "utf8"), "data");

    const own = join(await computer.browserProfile(), "Default/Preferences");
    await computer.exec(`ln -s '${own}' link.txt; echo '<iframe src=link.txt></iframe><iframe src="file://${own}"></iframe>Mine' > page.html`);
    for (const url of [`file://${own}`, `file://${computer.home}/link.txt`, "file:///proc/self/environ", "chrome://settings", `view-source:file://${own}`, "javascript:alert(1)"]) {
      await browser.do("navigate", { url }, /refused|cannot open/);
    }
    assert.match(await browser.open(`file://${computer.home}/page.html`), /(is refused[^]*){2}"Mine"/);
    for (const typed of [`file://${own}`, "chrome://version"]) {
      await computer.call("input", { action: "batch", steps: [{ action: "key", combo: "ctrl+l" }, { action: "type", text: `${typed}\n` }] });
      await computer.call("wait", { text: typed.startsWith("file") ? "is refused" : "about:blank", timeout: 50 });
    }
    await browser.open(origin);
    await computer.call("input", { action: "key", combo: "ctrl+o", settle_ms: 2000 });
    assert.equal((await computer.json("windows", { action: "list" })).length, 1);
    await browser.do("navigate", { url: origin.replace(/\d+$/, "1") }, /did not load: net::ERR_/);
  });

  await t.test("comes back after it was killed or closed", async (t) => {
    const origin = await serve(t, { "/": button("Here") });
    await browser.open(origin);
    const stale = browser.refs.get("Here");
    await run("pkill", ["-KILL", "--session", await computer.browserSession(), "chromium"]);
    assert.match(await browser.open(origin), /^The browser had closed.*\n.*\nbutton "Here"/);
    await browser.do("click_ref", { ref: stale }, /not in the page as it is now/);
    await computer.call("windows", { action: "close", window_id: "Chromium" });
    assert.match(await browser.open(origin), /button "Here"/);
  });
});

test("the browser starts even if its extension runs before it is spoken to", async (t) => {
  const site = await Site.create(t);
  const real = await site.run("which", ["chromium"]);
  await site.write("bin/chromium", `#!/bin/bash\nexec ${real} "$@" 3< <(sleep 3; exec cat <&3)\n`);
  await site.run("chmod", ["+x", "bin/chromium"]);
  site.env.PATH = `${site.folder}/bin:${site.env.PATH}`;
  assert.equal(await new Browser(await new Computer(site).up("--native")).eval("1 + 1"), "2");
});
