/** Ticks the inbox's rows, and stops a landing from there that would leave out what the owner has typed for it. */
import { closest, findAll } from "./dom.js";
import { readDraft, saveDraft } from "./drafts.js";
import { showProblem } from "./sends.js";

addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !("ticksAll" in target.dataset)) return;
  const boxes = /** @type {HTMLInputElement[]} */ (findAll(".pick input", closest(target, "section") ?? document));
  for (const box of boxes) box.checked = target.checked;
  if (boxes[0]?.form) saveDraft(boxes[0].form);
});
addEventListener("sent", () => /** @type {HTMLInputElement[]} */ (findAll("[data-ticks-all]")).forEach((box) => (box.checked = false)));

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const { submitter } = event;
  const rows = new FormData(form).getAll("tasks").map((row) => String(row).split("/"));
  if (submitter?.dataset.namesTasks) submitter.dataset.confirm = `${submitter.dataset.namesTasks} ${rows.map(([, task]) => task).join(", ")}?`;
  const edited = rows.filter(([machine, task]) => readDraft(`land ${task} ${machine}`)?.words).map(([, task]) => task);
  if (submitter?.getAttribute("value") !== "land" || edited.length === 0) return;
  event.preventDefault();
  showProblem(null, `Nothing has landed. You have changed the message or the branch of ${edited.join(" and ")}, so land that from its changes`);
}, { capture: true });
