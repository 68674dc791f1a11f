// A whole trace: the answer and the findings first, then each stage in order.

import { below, button, card, fact, panel } from "./components.js";
import { fill, h } from "./dom.js";
import { findingsView } from "./findings.js";
import { readJson } from "./json.js";
import { jsonCard, jsonPane } from "./json-pane.js";
import { mediaView } from "./media.js";
import { messageView } from "./message.js";
import { textPane } from "./pane.js";
import { parserView } from "./parser.js";
import { promptView } from "./prompt.js";
import { servedView } from "./served.js";
import { serverNotice, serverView } from "./server.js";
import { sourceMap } from "./source-map.js";
import { templateView } from "./template.js";
import { codePoints, formatNumber, joinWithDots, plural } from "./text.js";
import { timelineView } from "./timeline.js";
import { meanFact, metricsTable, waterfallView } from "./timings.js";
import { countsView, tokensView } from "./tokens.js";

const PROTOCOL_NAMES = {
  llama_stack: "Llama Stack",
  anthropic: "Anthropic Messages",
  responses: "Responses",
  completions: "Plain completions",
};

function traceFacts({ model, route, prompt, tokens, response, choices }) {
  const metrics = choices[0]?.generation.metrics ?? {};
  const hasOtherTemplate = Boolean(prompt?.template_source) && prompt.template_name !== model;
  const usage = response?.usage;
  return h(
    ".facts",
    fact("Model", model || null),
    fact("Route", route),
    hasOtherTemplate && fact("Template", prompt.template_name),
    tokens && fact("Prompt", plural(tokens.ids.length, "token")),
    usage && fact("Output", plural(usage.completion_tokens, "token")),
    meanFact("TTFT", metrics.ttft_ms, "ms"),
    meanFact("TPOT", metrics.tpot_ms, "ms"),
    fact("Finish", response?.choices[0]?.finish_reason),
  );
}

/** A request in another protocol, beside the OpenAI request that it was converted to. */
function conversionCards({ protocol = "llama_stack", original, converted }) {
  const protocolName = PROTOCOL_NAMES[protocol] ?? protocol;
  return h(
    ".grid",
    card(`${protocolName} request`, "as sent", jsonPane("Original", original)),
    card("OpenAI request", "as converted", jsonPane("Converted", converted)),
  );
}

function responseCard(value, route) {
  const note = route ? "in the form of a chat completion" : "as an OpenAI client gets it";
  const pane = jsonPane("Response", value);
  return jsonCard("Response", note, pane, {
    value,
    name: "response.json",
  });
}

/** The card of a rejected request's body. */
function rawBodyCard(text) {
  const chars = codePoints(text);
  const drawRow = (start, end) => chars.slice(start, end).replace("\n", "");
  return card("Body", "as it was sent", textPane(chars, { label: "Body", drawRow }).node);
}

/** The request, the template, the prompt and its tokens, with one selection among them. */
function promptPanel({ request, prompt, tokens }, selection) {
  const map = sourceMap(prompt, tokens);
  const value = readJson(request);
  const requestPane = jsonPane("Request", value, selection, map);
  const cards = [
    jsonCard("Request", null, requestPane, { value, name: "traced-request.json" }),
    Boolean(prompt?.template_source) && templateView(prompt, selection, map),
    prompt && promptView(prompt, selection, map, { subject: tokens?.tokenizer }),
    tokens && tokensView(tokens, selection, map),
  ];
  return panel("prompt", h(".grid", cards));
}

/** The stages that each choice has for itself: generation and parsing. */
function choiceStages({ generation, parse }, selection) {
  const { device, dtype, cached_tokens: cachedTokens } = generation;
  const cacheNote = cachedTokens && `${formatNumber(cachedTokens)} prompt tokens from the cache`;
  const rawNote = generation.is_reassembled && "what the client got, not what the model wrote";
  const note = joinWithDots(rawNote, device, dtype, cacheNote);
  return [
    panel("generation", timelineView(generation.tokens, selection, note)),
    panel("parser", parse.served && servedView(parse.served), parserView(parse, selection)),
    waterfallView(generation.waterfall_ms),
    h("details", h("summary", "All timings"), metricsTable(generation.metrics)),
  ];
}

/** The card of the answer and the element of its stages, which both show one choice at a time. */
function choiceViews({ choices, response }, selection, act) {
  const answer = h("div");
  const stages = h(".stack");
  if (!choices.length) return { answerCard: null, stages };

  function showChoice(shown) {
    // A server's parser may have made something else of the output than ours has.
    const { message } = response?.choices[shown] ?? choices[shown].parse;
    fill(answer, messageView(message));
    fill(stages, choiceStages(choices[shown], selection));
    for (const [index, choiceButton] of buttons.entries()) {
      choiceButton.setAttribute("aria-pressed", index === shown);
    }
  }

  function pickChoice(index) {
    showChoice(index);
    act?.("choice", index);
  }

  const buttons = choices.map((_, index) => button(`Choice ${index}`, () => pickChoice(index)));
  showChoice(0);
  return { answerCard: card("Answer", choices.length > 1 && buttons, answer), stages };
}

/** The cards of a trace. Stages that did not run are left out. */
export function traceView(trace, selection, act, fixButton) {
  const { conversion, media, tokens, response } = trace;
  const { answerCard, stages } = choiceViews(trace, selection, act);
  const hasRawBody = typeof trace.raw_body === "string";
  return [
    traceFacts(trace),
    serverNotice(trace),
    answerCard,
    findingsView(trace.findings, selection, { fixButton }),
    Boolean(trace.raw_body) && rawBodyCard(trace.raw_body),
    (trace.prompt || !hasRawBody) && promptPanel(trace, selection),
    below(
      trace.server && serverView(trace.server),
      media?.items.length > 0 && panel("media", mediaView(media, selection)),
      conversion && conversionCards(readJson(conversion)),
      tokens && countsView(tokens),
      stages,
      response && responseCard(response, trace.route),
    ),
  ];
}
