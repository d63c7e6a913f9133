/** Adds pasted and dropped files to a message, and offers only the choices that fit a form's repository and worker. */

/**
 * Returns the words for a form's first file that is too large, so that it is not uploaded only to be refused.
 * @param {HTMLFormElement} form
 */
export function oversizedFile(form) {
  const field = fileField(form);
  const mostBytes = Number(field?.dataset.mostBytes);
  const file = [...(field?.files ?? [])].find(({ size }) => size > mostBytes);
  return file && `${file.name} is over ${mostBytes >> 20} MiB, so nothing was sent. Choose a smaller file`;
}

/** @param {HTMLFormElement} form */
export const attachedFiles = (form) => [...(fileField(form)?.files ?? [])];

/**
 * @param {HTMLFormElement} form
 * @param {File[]} files
 */
export function setFiles(form, files) {
  const field = fileField(form);
  if (!field) return;
  const all = new DataTransfer();
  for (const file of files) all.items.add(file);
  field.files = all.files;
}

/** @param {EventTarget | null} target */
function fileField(target) {
  const form = target instanceof Element ? target.closest("form") : null;
  return /** @type {HTMLInputElement | null} */ (form?.querySelector("input[type=file]") ?? null);
}

/**
 * @param {Event} event
 * @param {DataTransfer | null} added
 */
function addFiles(event, added) {
  const field = fileField(event.target);
  // A spreadsheet copies its cells both as text and as a picture, and the text is what was meant.
  if (!field || !added?.files.length || (event.type === "paste" && added.types.includes("text/html") && added.getData("text/plain"))) return;
  event.preventDefault();
  if (field.form) setFiles(field.form, [...attachedFiles(field.form), ...added.files]);
}

/**
 * Copies a field's value into the labels that name it.
 * @param {HTMLFormElement} form
 */
function mirrorFields(form) {
  for (const label of form.querySelectorAll("[data-mirrors]")) label.textContent = String(new FormData(form).get(label.getAttribute("data-mirrors") ?? ""));
}

/** @param {HTMLFormElement} form */
function narrowChoices(form) {
  for (const option of /** @type {NodeListOf<HTMLOptionElement>} */ (form.querySelectorAll("option[data-places], option[data-worker]"))) {
    const chosen = new FormData(form);
    const { places, worker } = option.dataset;
    const fitsPlace = !places || JSON.parse(places).includes(chosen.get("place"));
    const fitsWorker = !worker || !chosen.get("worker") || worker === chosen.get("worker");
    option.disabled = option.hidden = !fitsPlace || !fitsWorker;
    if (option.disabled && option.selected && option.parentElement instanceof HTMLSelectElement) option.parentElement.value = "";
  }
}

addEventListener("paste", (event) => addFiles(event, event.clipboardData));
addEventListener("drop", (event) => addFiles(event, event.dataTransfer));
addEventListener("dragover", (event) => fileField(event.target) && event.dataTransfer?.types.includes("Files") && event.preventDefault());
// This comes before the form's draft is saved.
addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.form) mirrorFields(target.form);
  if (!(target instanceof HTMLSelectElement) || !target.form) return;
  // A model or an effort belongs to one worker, so choosing it chooses that worker too.
  const workerField = target.form.elements.namedItem("worker");
  if (workerField instanceof HTMLSelectElement) workerField.value ||= target.selectedOptions[0]?.dataset.worker ?? "";
  narrowChoices(target.form);
}, { capture: true });
addEventListener("restored", ({ target }) => [narrowChoices, mirrorFields].forEach((adjust) => adjust(/** @type {HTMLFormElement} */ (target))));
