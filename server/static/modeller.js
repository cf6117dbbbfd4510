// Submits the modeller's form without a page load, adds undo, and keeps the draft in the history entry for a reload.

import { scrollToSelectedShape } from "./figures.js";

const undoStack = [];
const getForm = () => document.getElementById("modeller");
const getDraft = () =>
  Object.fromEntries(["document", "selected", "model"].map((name) => [name, getForm().elements[name].value]));

function toFormData(fields) {
  const data = new FormData();
  Object.entries(fields).forEach(([name, value]) => data.append(name, value));
  return data;
}

/** Post `data` and show the returned form. If `isUndoable` and the document changed, push the previous draft. */
async function submitEdit(data, isUndoable = true) {
  const oldForm = getForm();
  if (oldForm.ariaBusy) return;
  oldForm.ariaBusy = "true";
  try {
    const response = await fetch(oldForm.action, { method: "POST", body: data, headers: { Accept: "text/html" } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const newForm = page.getElementById("modeller");
    if (!newForm) throw new Error(page.querySelector("[role=alert]")?.textContent ?? response.statusText);
    if (isUndoable && newForm.elements.document.value !== oldForm.elements.document.value) undoStack.push(getDraft());
    replaceForm(oldForm, newForm);
  } catch (error) {
    Object.assign(oldForm.querySelector("[role=alert]"), { hidden: false, textContent: error.message });
  } finally {
    oldForm.ariaBusy = null;
  }
}

/** Swap the forms, keep the scroll position and the zoom, and focus the control that is most likely needed next. */
function replaceForm(oldForm, newForm) {
  const { scrollLeft, scrollTop } = oldForm.querySelector(".scroll");
  const wasSelectingNode = document.activeElement === oldForm.elements.node;
  const [oldZoom, newZoom] = [oldForm, newForm].map((form) => form.querySelector(".zoom input"));
  if (oldZoom && newZoom) newZoom.checked = oldZoom.checked;
  oldForm.replaceWith(newForm);
  newForm.querySelector(".scroll").scrollTo(scrollLeft, scrollTop);
  initializeForm();
  history.replaceState(getDraft(), "");
  const nextButton = newForm.querySelector("[data-needs-name] [name=recommendation]") ?? newForm.querySelector("[name=add]");
  (wasSelectingNode ? newForm.elements.node : (nextButton ?? newForm.elements.name)).focus({ preventScroll: true });
}

function initializeForm() {
  getForm().querySelector(".no-script").hidden = true;
  Object.assign(document.getElementById("undo"), { hidden: false, disabled: !undoStack.length });
  scrollToSelectedShape();
}

const selectNode = (nodeId) => submitEdit(toFormData({ ...getDraft(), selected: nodeId }));

document.addEventListener("submit", (event) => {
  if (["modeller", "open-file"].includes(event.target.getAttribute("id")) && event.submitter?.id !== "download") {
    event.preventDefault();
    submitEdit(new FormData(event.target, event.submitter));
  }
});

document.addEventListener("click", (event) => {
  const shape = event.target.closest("[data-node]");
  if (shape) {
    event.preventDefault();
    selectNode(shape.dataset.node);
  } else if (event.target.id === "undo" && !getForm().ariaBusy) {
    submitEdit(toFormData(undoStack.pop()), false);
  }
});

document.addEventListener("change", (event) => event.target.name === "node" && selectNode(event.target.value));

initializeForm();
if (history.state?.document) submitEdit(toFormData(history.state), false);
