// The parser debugger, which steps through a model's output one chunk at a time.

import { button, card, definitions, swatch, withActions } from "./components.js";
import { diagramView } from "./diagram.js";
import { fill, h, isPresent } from "./dom.js";
import { clipRanges, floorIndex } from "./lists.js";
import { assembleMessage, describeDeltas, messageView } from "./message.js";
import { textPane } from "./pane.js";
import { codePoints, formatNumber, joinWithDots, showInvisibles, showWhitespace } from "./text.js";
import { copyAsText } from "./text-pointing.js";
import { fileName, transferButtons } from "./transfer.js";

const SEGMENT_KINDS = ["reasoning", "content", "name", "arguments", "marker", "discarded"];
const PLAY_STEP_MS = 140;
const LONGEST_CHUNK_CHARS = 400;
const LONGEST_IDS_CHARS = 200;
const MOST_ITEMS_PER_STEP = 8;

/** The steps, from the payload's compact rows. The last step is the end of the output. */
function readSteps(rows, textLength) {
  return rows.map((row, index) => {
    const [start, before, after, held, ids, deltas, transitions = [], events = []] = row;
    const end = rows[index + 1]?.[0] ?? textLength;
    return { start, end, before, after, held, ids, deltas, transitions, events };
  });
}

/** The index of the step that read the character at `offset`. */
function stepAt(steps, offset) {
  return floorIndex(steps.length - 1, (index) => steps[index].start, offset);
}

function describeChunk(step, chars) {
  const end = Math.min(step.end, step.start + LONGEST_CHUNK_CHARS);
  return showWhitespace(chars.slice(step.start, end)) || "(no text yet)";
}

function describeTransition({ marker, source, target }, markerTexts) {
  const cause = marker ? showWhitespace(markerTexts[marker] ?? marker) : "text";
  if (!target) return `${cause}: no transition from ${source}`;
  return `${cause}: ${source} → ${target}`;
}

/** What a step read and did, as the content of a `dl`. */
function stepDetails(step, chunkText, markerTexts) {
  const transitions = step.transitions
    .slice(0, MOST_ITEMS_PER_STEP)
    .map((transition) => describeTransition(transition, markerTexts));
  const details = {
    Chunk: chunkText,
    Ids: step.ids?.join(" ").slice(0, LONGEST_IDS_CHARS),
    State: step.before === step.after ? step.after : `${step.before} → ${step.after}`,
    Matched: transitions.join("\n"),
    "Held back": showWhitespace(step.held),
    Events: step.events.slice(0, MOST_ITEMS_PER_STEP).join(", "),
    Sent: describeDeltas(step.deltas.slice(0, MOST_ITEMS_PER_STEP)),
  };
  return definitions(Object.entries(details).map(([name, text]) => [name, text || "–"]));
}

/** The output, coloured by what each part became, as `{ node, show(stepIndex) }`. */
function outputPane(parse, chars, steps, goToStep) {
  const segments = parse.segments.map(([start, end, kind]) => ({ start, end, kind }));
  let currentStep = null;

  function drawChunkPart({ index, start, end }, kind) {
    const title = `${kind} · step ${index}`;
    const classes = [kind, index === currentStep && "chosen", index > currentStep && "future"];
    const text = showInvisibles(chars.slice(start, end));
    return h("span.piece", { "data-pick": start, title, class: classes }, text);
  }

  // Segments and chunks cut the text at different places, and a piece lies within one of each.
  function drawSegmentPart({ index, start, end }) {
    const chunkParts = clipRanges(steps, start, end).filter((part) => part.start < part.end);
    return chunkParts.map((part) => drawChunkPart(part, segments[index].kind));
  }

  const pane = textPane(chars, {
    label: "Model output",
    rows: 10,
    drawRow: (start, end) => clipRanges(segments, start, end).map(drawSegmentPart),
    onpick: (offset) => goToStep(stepAt(steps, offset)),
  });
  copyAsText(pane.node, chars);

  function show(stepIndex) {
    currentStep = stepIndex;
    pane.show(Math.min(steps[stepIndex].start, chars.length - 1));
  }

  return { node: pane.node, show };
}

/** The buttons and the slider that move among the steps, as `{ node, show(stepIndex) }`. */
function stepControls(steps, findings, goToStep) {
  const lastStep = steps.length - 1;
  const placedFindings = findings.filter((finding) => isPresent(finding.offset));
  const stepsWithFindings = new Set(placedFindings.map((finding) => stepAt(steps, finding.offset)));
  let currentStep = lastStep;
  let playTimer = null;

  /** A button that goes to the next step for which `isTarget(step, index)`, wrapping around. */
  function seekButton(label, isTarget) {
    function seek() {
      const next = steps.findIndex((step, index) => index > currentStep && isTarget(step, index));
      goToStep(next >= 0 ? next : steps.findIndex(isTarget));
    }
    return button(label, seek, { disabled: !steps.some(isTarget) });
  }

  function play() {
    playTimer = setInterval(advance, PLAY_STEP_MS);
    if (currentStep >= lastStep) goToStep(0);
    fill(playButton, "Pause");
  }

  function pause() {
    clearInterval(playTimer);
    playTimer = null;
    fill(playButton, "Play");
  }

  function advance() {
    if (currentStep < lastStep && playButton.isConnected) {
      goToStep(currentStep + 1);
    } else {
      pause();
    }
  }

  const playButton = button("Play", () => (playTimer ? pause() : play()));
  const position = h("span.note");
  const slider = h("input", {
    type: "range",
    min: 0,
    max: lastStep,
    "aria-label": "Step",
    oninput: (event) => goToStep(Number(event.target.value)),
  });
  const node = h(
    ".controls",
    button("Start", () => goToStep(0)),
    button("‹", () => goToStep(currentStep - 1), { "aria-label": "Previous step" }),
    playButton,
    button("›", () => goToStep(currentStep + 1), { "aria-label": "Next step" }),
    seekButton("Next transition", (step) => step.transitions.length > 0),
    seekButton("Next finding", (_step, index) => stepsWithFindings.has(index)),
    slider,
    position,
  );

  function show(stepIndex) {
    currentStep = stepIndex;
    slider.value = stepIndex;
    fill(position, `Step ${formatNumber(stepIndex)} of ${formatNumber(lastStep)}`);
  }

  return { node, show };
}

function describeParse({ format, thinking }) {
  const mode = thinking ? "thinking on" : "thinking off";
  return joinWithDots(`format ${format}`, isPresent(thinking) && mode, "← → to step");
}

/** The debugger's card. It opens at the last step. */
export function parserView(parse, selection) {
  const chars = codePoints(parse.text);
  const steps = readSteps(parse.steps, chars.length);
  const lastStep = steps.length - 1;
  let currentStep = lastStep;

  function clampStep(index) {
    return Math.min(Math.max(index, 0), lastStep);
  }

  function goToStep(index) {
    selection.choose("step", { step: clampStep(index) });
  }

  function selectedStep({ step, generated, output_offset: offset }) {
    if (isPresent(step)) return step;
    if (isPresent(generated)) return generated;
    if (isPresent(offset)) return stepAt(steps, offset);
    return currentStep;
  }

  function onKeyDown(event) {
    const targets = {
      ArrowLeft: currentStep - 1,
      ArrowRight: currentStep + 1,
      Home: 0,
      End: lastStep,
    };
    if (targets[event.key] === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    goToStep(targets[event.key]);
  }

  const controls = stepControls(steps, parse.findings, goToStep);
  const diagram = diagramView(parse.diagram);
  const output = outputPane(parse, chars, steps, goToStep);
  const details = h("dl.step");
  const clientMessage = h("div");

  selection.watch((selected) => {
    currentStep = clampStep(selectedStep(selected));
    const step = steps[currentStep];
    const chunkText = currentStep === lastStep ? "(end of output)" : describeChunk(step, chars);
    const deltasSoFar = steps.slice(0, currentStep + 1).flatMap(({ deltas }) => deltas);
    fill(details, stepDetails(step, chunkText, parse.diagram.markers));
    fill(clientMessage, messageView(assembleMessage(deltasSoFar)));
    controls.show(currentStep);
    diagram.show(step.after, step.transitions);
    output.show(currentStep);
  });

  const swatches = SEGMENT_KINDS.map((kind) => swatch(kind, kind));
  const root = card(
    "Parser",
    describeParse(parse),
    controls.node,
    diagram.node,
    output.node,
    h(".legend", swatches),
    h(
      ".grid",
      h("div", h("h4", "This step"), details),
      h("div", h("h4", "The client's message so far"), clientMessage),
    ),
  );
  root.classList.add("wb-stepper");
  root.addEventListener("keydown", onKeyDown);
  const transfer = transferButtons("the output", {
    name: () => fileName(parse.format, "output.txt"),
    text: () => parse.text,
  });
  return withActions(root, transfer);
}
