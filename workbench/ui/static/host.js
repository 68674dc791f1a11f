// How Gradio's HTML components mount the views.
//
// This is a plain script in the page's head, not a module. A `component` is what Gradio gives to
// an HTML component's `js_on_load`.

/** Mount a view. The view with the element id `followerId`, if any, follows its selection. */
function hostView(views, component, followerId) {
  const { element, props, trigger, watch } = component;
  const update = views.mount(element.firstElementChild, props.value, {
    send: (message) => trigger("input", message),
    findFollower: followerId && (() => document.querySelector(`#${followerId} .wb-root`)),
  });
  watch("value", () => update(props.value));
}

/** Mount the request editor. */
function hostRequestEditor(views, component) {
  const { element, props, trigger, watch, server } = component;
  const update = views.mountRequestEditor(element.firstElementChild, {
    send(text) {
      props.value = text;
      trigger("input");
    },
    remember: (text) => trigger("clear", { value: text }),
    normalise: (text) => server.normalise(text),
  });
  update(props.value);
  watch("value", () => update(props.value));
}

/** Make the browser save a file, given as the JSON text of `{ name, text }`. */
function download(fileJson) {
  if (!fileJson) return;
  const { name, text } = JSON.parse(fileJson);
  const link = document.createElement("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([text]));
  link.click();
}

/** After the first edit, make the browser ask before a reload, which would lose what was typed. */
function guardEdits(event) {
  if (!event.target.closest?.(".wb-request, .wb-editor, .code")) return;
  removeEventListener("input", guardEdits);
  addEventListener("beforeunload", (unload) => unload.preventDefault());
}

/** Load the views from their source, and offer them to the components as `window.workbench`. */
// biome-ignore lint/correctness/noUnusedVariables: Python appends the call to this script.
function startWorkbench(viewsSource) {
  const viewsFile = new Blob([viewsSource], { type: "text/javascript" });
  const views = import(URL.createObjectURL(viewsFile));
  addEventListener("input", guardEdits);
  window.workbench = {
    view: async (component, followerId) => hostView(await views, component, followerId),
    editor: async (component) => hostRequestEditor(await views, component),
    download,
  };
  dispatchEvent(new Event("workbench"));
}
