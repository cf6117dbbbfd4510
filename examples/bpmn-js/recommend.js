// Requests names for the selected unnamed task from kgstore, and lists them as buttons that rename the task.

const serverUrl = new URLSearchParams(location.search).get("server") ?? "http://127.0.0.1:7878";
const modeler = (window.modeler = new BpmnJS({ container: "#canvas" }));
const [statusLine, nameList] = ["status", "names"].map((id) => document.getElementById(id));
let latestRequestId = 0;

/** Post the whole diagram, and return the predictions for `task`. */
async function fetchPredictions(task) {
  const { xml } = await modeler.saveXML();
  const response = await fetch(`${serverUrl}/api/predict/activity?top=10&explain`, { method: "POST", body: xml });
  const { answers, error } = await response.json();
  if (error) throw new Error(error);
  return answers.find((answer) => answer.id === task.id)?.predictions ?? [];
}

function createListItem(task, { value, confidence, evidence }) {
  const [item, button, explanation] = ["li", "button", "small"].map((tag) => document.createElement(tag));
  button.textContent = value;
  button.onclick = () => {
    modeler.get("directEditing").cancel();
    modeler.get("modeling").updateLabel(task, value);
  };
  explanation.textContent = evidence.sentence;
  item.append(button, ` ${Math.round(100 * confidence)}%`, explanation);
  return item;
}

modeler.on(["selection.changed", "commandStack.changed"], async () => {
  const [task] = modeler.get("selection").get();
  const requestId = ++latestRequestId;
  nameList.replaceChildren();
  statusLine.textContent = "Add a task, or select one that has no name.";
  if (!task?.businessObject.$instanceOf("bpmn:Task") || task.businessObject.name) return;
  try {
    const predictions = await fetchPredictions(task);
    if (requestId !== latestRequestId) return; // the selection changed during the request
    statusLine.textContent = predictions.length ? "Recommended names" : "There is no recommendation for this task.";
    nameList.append(...predictions.map((prediction) => createListItem(task, prediction)));
  } catch (error) {
    statusLine.textContent = `${serverUrl}: ${error.message}. Was the server started with --cors ${location.origin}?`;
  }
});

await modeler.createDiagram();
