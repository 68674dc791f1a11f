// A template's format: a sample, its proof, the servers' flags, its states, and the files to copy.

import { button, card, fact, table, withActions } from "./components.js";
import { diagramView } from "./diagram.js";
import { h } from "./dom.js";
import { showWhitespace } from "./text.js";
import { fileName, transferButtons } from "./transfer.js";

const SERVER_TITLES = { vllm: "vLLM", sglang: "SGLang" };
const RESPONSE_TEMPLATE_HINT =
  "It is written only if you ask: response_template=True in Python, or --response-template FILE.";
const PROOF_GROUPS = [
  { status: "failed", title: "Not read back", colour: "error" },
  { status: "proved", title: "Proved", colour: "arguments" },
  { status: "not written", title: "The template never writes", colour: "marker" },
];

/** A card with a text that can be copied and downloaded. */
function fileCard(title, note, { what, name, text }) {
  const buttons = transferButtons(what, { name: () => name, text: () => text });
  return withActions(card(title, note, h("pre.short", { tabindex: 0 }, text)), buttons);
}

function formatFacts(found) {
  return h(
    ".facts",
    fact("Format", found.is_inferred ? "inferred from the template" : `${found.name}, which ships`),
    fact("Template", found.template),
    found.opens_reasoning && fact("An output starts", "inside reasoning, which the prompt opens"),
  );
}

function sampleCard({ sample, template }, act) {
  if (!sample) return card("Sample", null, h("p.note", "The template writes none."));
  const file = { what: "the sample", name: fileName(template, "sample.txt"), text: sample };
  const element = fileCard("Sample", "as the template writes it", file);
  if (act) {
    const step = button("Step through the sample", () => act("sample"));
    element.append(h(".controls", step));
  }
  return element;
}

function proofCard(proof) {
  const groups = PROOF_GROUPS.map(({ status, title, colour }) => {
    const names = proof.filter((part) => part.status === status).map((part) => part.name);
    return names.length > 0 && h("p", h("span.badge", { class: colour }, title), names.join(", "));
  });
  const written = proof.filter((part) => part.output);
  const rows = written.map(({ name, status, output }) => [name, status, h("pre", output)]);
  return card(
    "Round trip",
    "rendered by the template, then parsed back",
    groups,
    rows.length > 0 &&
      h("details", h("summary", "What it writes"), table(["Part", "Result", "Output"], rows)),
  );
}

function serverRow(server) {
  const { flags, unread, misread, is_confirmed: isConfirmed, note } = server;
  const title = SERVER_TITLES[server.server] ?? server.server;
  const problems = [
    unread.length > 0 && `No parser of ${title} reads this model's ${unread.join(" or ")}.`,
    misread.length > 0 && `These parsers misread: ${misread.join(", ")}.`,
  ];
  const basis = isConfirmed
    ? "Confirmed by running its own parsers."
    : "By our versions of its parsers. workbench format --python runs its own.";
  const row = h(".controls", h("b", title), flags && h("code", flags));
  if (flags) {
    const file = { name: () => `${server.server}-flags.txt`, text: () => flags };
    withActions(row, transferButtons(`${title}'s flags`, file));
  }
  return [
    row,
    problems.filter(Boolean).map((problem) => h(".problem", problem)),
    h("p.note", [basis, note].filter(Boolean).join(" ")),
  ];
}

function statesCard({ states, edges, markers }) {
  const spelled = edges.map(([source, label, target]) => {
    const text = Object.hasOwn(markers, label) ? showWhitespace(markers[label]) : `(${label})`;
    return [source, text, target];
  });
  const diagram = diagramView({ states, edges }, (state) => diagram.show(state, []));
  diagram.show(Object.keys(states)[0], []);
  const rows = spelled.map(([source, text, target]) => [source, h("code", text), target]);
  return card(
    "States",
    "click one to see its ways out",
    diagram.node,
    h("details", h("summary", "Every transition"), table(["From", "At", "To"], rows)),
  );
}

function tomlCard({ template, toml }) {
  const file = { what: "the TOML", name: fileName(template, "format.toml"), text: toml };
  return fileCard("Format file", "for --format", file);
}

function responseTemplateCard(found) {
  const title = "Response template";
  const note = found.response_template_note;
  if (!found.response_template) {
    const reason = note ? `There is none. ${note}` : RESPONSE_TEMPLATE_HINT;
    return card(title, "for transformers", h("p.note", reason));
  }
  const element = fileCard(title, "checked with transformers' parser", {
    what: "the response template",
    name: fileName(found.template, "response-template.json"),
    text: JSON.stringify(found.response_template, null, 2),
  });
  if (note) element.append(h(".problem", note));
  return element;
}

/** The cards of a found format. With `act`, the host can step through its sample. */
export function foundFormatView(found, act) {
  return [
    formatFacts(found),
    h(".grid", sampleCard(found, act), proofCard(found.proof)),
    card("Server flags", null, found.servers.map(serverRow)),
    statesCard(found.diagram),
    h(".grid", tomlCard(found), responseTemplateCard(found)),
  ];
}
