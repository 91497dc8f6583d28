// The cards of the side panel: a draft, a sent comment, and a request.

import { button, fill, make, sentence } from "./dom.js";

const MAX_TEXT = 20000;

function field(label, oninput) {
  const area = make("textarea", { rows: 2, maxLength: MAX_TEXT, placeholder: label, ariaLabel: label });
  area.oninput = () => oninput?.(area.value);
  return area;
}

const badge = (text) => make("span", { className: `badge ${text.replaceAll(" ", "-")}` }, text);

/** A card's number, state and place. The page supplies a selector, so a draft shows it. */
function heading({ number, state, anchor, isOrphaned, generation }, reveal) {
  let place = anchor.line ? `Line ${anchor.line}` : "";
  if (anchor.kind === "file") place = "Whole file";
  const element = state === "draft" && anchor.kind === "element" && (anchor.tag || anchor.reason);
  const quote = button(anchor.quote || anchor.label || "", reveal, "quote");
  return [
    make("header", {},
      make("b", {}, number),
      badge(state),
      isOrphaned && badge("orphaned"),
      generation > 1 && make("span", {}, `Round ${generation}`),
      make("span", { className: "place" }, place)),
    element && make("code", { className: "selector" }, anchor.selector),
    quote.textContent && quote,
  ];
}

export function draftCard({ edit, discard, reveal }) {
  const head = make("div");
  const text = field("Your comment", (value) => edit({ text: value }));
  const suggestion = field("Replace it with", (value) => edit({ suggestion: value }));
  const suggesting = make("label", { className: "suggestion" }, "Replace it with", suggestion);
  const suggest = button("", null, "quiet");
  const card = make("article", { className: "card" }, head, text, suggesting,
    make("footer", {}, suggest, button("Discard", discard, "quiet")));
  card.show = (item) => {
    const { draft, anchor } = item, isSuggesting = draft.suggestion !== null;
    fill(head, { ...item, draft: null }, () => heading(item, reveal));
    if (text.value !== draft.text) text.value = draft.text;
    if (suggestion.value !== (draft.suggestion ?? "")) suggestion.value = draft.suggestion ?? "";
    suggesting.hidden = !isSuggesting;
    suggest.hidden = !anchor.quote;
    suggest.textContent = isSuggesting ? "Drop the suggestion" : "Suggest text";
    suggest.onclick = () => {
      edit({ suggestion: isSuggesting ? null : anchor.quote });
      suggestion.select();
    };
  };
  return card;
}

export function commentCard({ answer, reveal }) {
  const card = make("article", { className: "card" });
  card.show = (item) => fill(card, item, () => {
    const { text, note, agent } = item.comment;
    return [
      ...heading(item, reveal),
      make("p", {}, text),
      note && make("p", { className: "note" }, make("b", {}, `${agent} `), note),
      item.canAnswer && make("footer", {}, button("Answer", answer, "quiet")),
    ];
  });
  return card;
}

export function requestCard(request, answer) {
  const words = field("Your answer");
  const choices = request.choices.map(([label, value]) => button(label, () => answer(value)));
  if (request.is_question) choices.push(button("Send the answer", () => answer(words.value)));
  // A request appears unannounced, perhaps under a click that was meant for something else.
  for (const choice of choices) choice.disabled = true;
  setTimeout(() => choices.forEach((choice) => (choice.disabled = false)), 700);
  return make("article", { className: "card request" },
    make("p", {}, ...sentence(request.heading)),
    ...request.parts.flatMap(([title, text]) => [make("h3", {}, title), make("pre", {}, text)]),
    request.always && make("h3", {}, `Always approves ${request.always}`),
    request.is_question && words,
    make("footer", {}, ...choices));
}
