// Keyboard shortcuts for search, the console and reviews. Every page also works without them.

/** Move the focus by `offset` rows in the visible predictions, or to the first row if none has it. */
function moveFocus(offset) {
  const rows = [...document.querySelectorAll(".prediction[tabindex]")].filter((row) => row.checkVisibility());
  const index = rows.indexOf(document.activeElement.closest(".prediction"));
  rows[index < 0 ? 0 : index + offset]?.focus();
}

/** Click the control whose `data-key` is `key`: in the notice for undo, and otherwise in the focused row. */
function clickControl(key) {
  const container = key === "u" ? document.querySelector(".notice") : document.activeElement.closest(".prediction");
  container?.querySelector(`[data-key="${key}"]`)?.click();
}

const shortcuts = new Map([
  ["/", () => document.querySelector("input[type=search]").focus()],
  ["j", () => moveFocus(1)],
  ["k", () => moveFocus(-1)],
  ...["a", "r", "c", "u"].map((key) => [key, () => clickControl(key)]), // accept, reject, correct, undo
]);

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (event.target.matches("textarea") && event.key === "Enter" && hasModifier) {
    event.target.form.requestSubmit();
  } else if (!hasModifier && !event.repeat && !event.target.matches("input, textarea, select") && shortcuts.has(event.key)) {
    event.preventDefault();
    shortcuts.get(event.key)();
  }
});

// Add the URL's fragment to the undo form's redirect, so that the focus returns to the same row.
const redirectField = document.querySelector(".notice [name=next]");
if (redirectField) redirectField.value += location.hash;

for (const correction of document.querySelectorAll("details.correct")) {
  correction.addEventListener("toggle", () => correction.open && correction.querySelector("[name=value]").focus());
}
