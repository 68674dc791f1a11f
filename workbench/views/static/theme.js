// Light or dark: the theme of Gradio, JupyterLab or VS Code, and elsewhere the system's.

/** The document that has the theme. From inside a notebook's frame, that is the notebook's. */
function themedDocument() {
  try {
    return window.frameElement?.ownerDocument ?? document;
  } catch {
    return document; // The frame's parent has another origin.
  }
}

function isDarkPage(page, systemIsDark) {
  const { classList, dataset } = page.body;
  const hasHostTheme =
    dataset.jpThemeLight || dataset.vscodeThemeKind || page.querySelector(".gradio-container");
  if (!hasHostTheme) return systemIsDark;
  if (dataset.jpThemeLight === "false") return true;
  return classList.contains("dark") || classList.contains("vscode-dark");
}

/** Give a view's root element the class `wb-dark` whenever the page around it is dark. */
export function followTheme(root) {
  const page = themedDocument();
  const systemDark = matchMedia("(prefers-color-scheme: dark)");

  function applyTheme() {
    root.classList.toggle("wb-dark", isDarkPage(page, systemDark.matches));
  }

  new MutationObserver(applyTheme).observe(page.body, { attributes: true });
  systemDark.addEventListener("change", applyTheme);
  applyTheme();
}
