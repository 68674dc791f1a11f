// How Gradio's HTML components mount the views.

function viewHost({ mount }, { element, props, trigger, watch }, leads) {
  const update = mount(element.firstElementChild, props.value, {
    send: (message) => trigger("input", message),
    leads: leads && (() => document.querySelector(`#${leads} .wb-root`)),
  });
  watch("value", () => update(props.value));
}

function editorHost({ mountRequestEditor }, { element, props, trigger, watch, server }) {
  function send(text) {
    props.value = text;
    trigger("input");
  }
  const update = mountRequestEditor(element.firstElementChild, {
    send,
    remember: (value) => trigger("clear", { value }),
    normalise: (text) => server.normalise(text),
  });
  update(props.value);
  watch("value", () => update(props.value));
}

function download(file) {
  if (!file) return;
  const { name, text } = JSON.parse(file);
  Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([text])) }).click();
}

// A reload would lose what was typed, so the browser asks first.
function guardEdits(event) {
  if (!event.target.closest?.(".wb-request, .wb-editor, .code")) return;
  removeEventListener("input", guardEdits);
  addEventListener("beforeunload", (leaving) => leaving.preventDefault());
}

function startWorkbench(viewsSource) {
  const views = import(URL.createObjectURL(new Blob([viewsSource], { type: "text/javascript" })));
  addEventListener("input", guardEdits);
  window.workbench = {
    view: async (...options) => viewHost(await views, ...options),
    editor: async (...options) => editorHost(await views, ...options),
    download,
  };
  dispatchEvent(new Event("workbench"));
}
