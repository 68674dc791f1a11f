// The template's field, which holds draft.py's `TemplateChoice` as JSON, or "" for the model's own.

import { setSlot, slotNamed } from "./slots.js";

export const EDITED_TEMPLATE_NAME = "your template";

// The values that typing has given the field, and that the page has not reported back yet.
let typedTemplates = [];

/** The choice in the field's text, or null. */
export function templateChoice(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** Whether two sets of templates are the same in a textarea, which has one kind of line end. */
function isSameSources(sources, others) {
  const asTyped = (named) => JSON.stringify(named).replaceAll("\\r\\n", "\\n");
  return asTyped(sources) === asTyped(others);
}

/** Take what was typed in the template editor. It counts as edited only while it differs. */
export async function takeTypedTemplate(source) {
  const { name, own } = JSON.parse((await slotNamed("template-base")).props.value);
  const current = (await slotNamed("template")).props.value;
  const choice = templateChoice(current) ?? { name: EDITED_TEMPLATE_NAME, sources: own };
  const sources = { ...choice.sources, [name]: source };
  const hasOwnTokens = Object.keys(choice.special_tokens ?? {}).length > 0;
  const isOwn = !hasOwnTokens && isSameSources(sources, own);
  const edited = { ...choice, sources, is_edited: true, is_example: false };
  const text = isOwn ? "" : JSON.stringify(edited);
  if (text === current) return;
  typedTemplates.push(text);
  setSlot("template", text);
}

/** Whether a change of the workspace puts another text in the editor, other than by typing. */
export function replacesTemplate(before, after) {
  if (before.template === after.template) return !after.template && before.model !== after.model;
  const typed = typedTemplates.indexOf(after.template);
  typedTemplates = typed < 0 ? [] : typedTemplates.slice(typed + 1);
  return typed < 0;
}
