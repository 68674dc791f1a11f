// A whole trace: the answer and the findings first, then each stage in order.

import { button, card, fact, fill, h, number } from "./dom.js";
import { findingsView } from "./findings.js";
import { readJson } from "./json.js";
import { messageView, parserView } from "./parser.js";
import { jsonPane, promptView, sourceMap, templateView } from "./prompt.js";
import { mediaView } from "./reports.js";
import { meanFact, metricsTable, timelineView, waterfallView } from "./timings.js";
import { countsView, tokensView } from "./tokens.js";

export const panel = (name, ...body) => h(".stack", { "data-panel": name }, body);

function choiceViews(trace, index, selection) {
  const { generation, parse } = trace.choices[index];
  const note = [
    generation.device,
    generation.dtype,
    generation.cached_tokens && `${number(generation.cached_tokens)} prompt tokens from the cache`,
  ]
    .filter(Boolean)
    .join(" · ");
  return [
    panel("generation", timelineView(generation.tokens, selection, note)),
    panel("parser", parserView(parse, selection)),
    waterfallView(generation.waterfall_ms),
    h("details", h("summary", "All timings"), metricsTable(generation.metrics)),
  ];
}

export function traceView(trace, selection) {
  const { prompt, tokens, response } = trace;
  const conversion = trace.conversion && readJson(trace.conversion);
  const map = sourceMap(prompt, tokens);
  const [answer, stages, metrics] = [h("div"), h(".stack"), trace.choices[0]?.generation.metrics ?? {}];
  function choose(index) {
    fill(answer, messageView(trace.choices[index].parse.message));
    fill(stages, choiceViews(trace, index, selection));
  }
  if (trace.choices.length) choose(0);
  return [
    h(
      ".facts",
      fact("Model", trace.model),
      fact("Template", prompt && prompt.template_name !== trace.model ? prompt.template_name : null),
      fact("Prompt", tokens && `${number(tokens.ids.length)} tokens`),
      fact("Output", response?.usage && `${number(response.usage.completion_tokens)} tokens`),
      meanFact("TTFT", metrics.ttft_ms, "ms"),
      meanFact("TPOT", metrics.tpot_ms, "ms"),
      fact("Finish", response?.choices[0]?.finish_reason),
    ),
    trace.upstream &&
      h(
        ".notice",
        `Answered by ${trace.upstream}.${prompt ? " The prompt and tokens below are our own rendering, not the server's." : ""}`,
      ),
    trace.choices.length > 0 &&
      card(
        "Answer",
        trace.choices.length > 1 && trace.choices.map((_, index) => button(`Choice ${index}`, () => choose(index))),
        answer,
      ),
    findingsView(trace.findings, selection),
    conversion &&
      h(
        ".grid",
        card("Llama Stack request", "as sent", jsonPane("Original", conversion.original)),
        card("OpenAI request", "as converted", jsonPane("Converted", conversion.converted)),
      ),
    trace.media?.items.length > 0 && panel("media", mediaView(trace.media, selection)),
    panel(
      "prompt",
      h(
        ".grid",
        card("Request", null, jsonPane("Request", readJson(trace.request), selection, map)),
        prompt && [templateView(prompt, selection, map), promptView(prompt, selection, map)],
        tokens && tokensView(tokens, selection, map),
      ),
    ),
    tokens && countsView(tokens),
    stages,
    response && card("Response", "as an OpenAI client gets it", jsonPane("Response", response)),
  ];
}
