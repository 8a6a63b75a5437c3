// Texts and class names reach the page only through textContent, so none of them can become markup.

const POLL_MILLISECONDS = 1000;
const MAX_MATCHES = 8;

const byId = (id) => document.getElementById(id);
const search = byId("search");

let state = null;
let shown = null; // the text on the screen, with the classes that its number keys stand for
let matches = []; // the labels of the search results
let selected = 0;
let isSaving = false;
let requests = 0;
let refusal = ""; // why the last action failed

async function request(path, body) {
  const number = ++requests;
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let result;
  try {
    result = await (await fetch(path, body ? post : {})).json();
  } catch {
    result = { error: "embedpipe is not running. Your earlier answers are saved. Start it again to go on." };
  }
  if (number !== requests) return; // a later request has overtaken this one
  if (body) refusal = result.error ?? "";
  if (!result.error) render(result);
  byId("problem").textContent = result.error || refusal || state.problem;
  byId("problem").hidden = !byId("problem").textContent;
}

// A key that is pressed during a save is dropped, because it was not meant for the next text.
async function act(path, body) {
  if (isSaving) return;
  isSaving = true;
  await request(path, body);
  isSaving = false;
}

const answer = (label) => shown && act("answer", { key: shown.key, label });
const skip = () => shown && act("skip", { key: shown.key });
const undo = () => act("undo", {});

function element(tag, text) {
  const created = document.createElement(tag);
  created.textContent = text;
  return created;
}

const percent = (share) => `${Math.round(100 * share)}%`;
const count = (number) => number.toLocaleString("en");

function render(next) {
  state = next;
  // The number keys must keep their meaning while a person reads, even if the model has learnt meanwhile.
  if (!shown || state.text?.key !== shown.key) renderText();
  renderProgress();
}

function renderText() {
  shown = state.text;
  const idle = state.learning ? "Choosing the next texts…" : "No text is left to label.";
  byId("row").textContent = shown ? `Row ${shown.row}` : state.file;
  byId("text").textContent = shown ? shown.text : idle;
  byId("text").scrollTop = 0;
  byId("choices").hidden = !shown;
  byId("skip").disabled = !shown;
  const buttons = (shown?.suggestions ?? []).map((label, index) => {
    const button = element("button", "");
    // A long name may wrap after each underscore.
    const name = element("bdi", "");
    for (const part of label.split(/(?<=_)/)) name.append(part, document.createElement("wbr"));
    button.append(element("kbd", index + 1), name);
    button.addEventListener("click", (event) => event.detail < 2 && answer(label)); // not on a double click
    return button;
  });
  byId("suggestions").replaceChildren(...buttons);
  clearSearch();
}

function renderProgress() {
  const { estimate, last } = state;
  const skipped = state.skipped ? `, ${count(state.skipped)} skipped` : "";
  byId("labelled").textContent = count(state.labelled);
  byId("progress").textContent = `of ${count(state.texts)} texts${skipped}. Saved in ${state.file}.`;
  byId("accuracy").textContent = estimate ? percent(estimate.accuracy) : "Not yet";
  byId("scale").hidden = !estimate;
  byId("basis").textContent = "It appears after about 100 labels.";
  if (estimate) {
    const [low, high] = estimate.interval;
    byId("basis").textContent =
      `95% interval ${percent(low)} to ${percent(high)}, from ${count(estimate.rows)} rows picked at random.`;
    Object.assign(byId("interval").style, { marginLeft: percent(low), width: percent(high - low) });
  }
  byId("gain").textContent = state.gain ?? "";
  const typos = Object.entries(state.typos).map(([typed, meant]) => `“${typed}” may be a typo of “${meant}”.`);
  byId("typos").replaceChildren(...typos.map((typo) => element("li", typo)));
  byId("undo").disabled = !last;
  const status = last ? (last.label ? `Last answer: ${last.label}` : "Skipped the last text") : "";
  if (byId("last").textContent !== status) byId("last").textContent = status;
}

const words = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

function renderMatches() {
  const typed = words(search.value);
  const found = state.classes.filter((name) => typed.split(" ").every((word) => words(name).includes(word)));
  const rank = (name) => (words(name) === typed ? 0 : words(name).startsWith(typed) ? 1 : 2);
  matches = typed ? found.sort((first, second) => rank(first) - rank(second)).slice(0, MAX_MATCHES) : [];
  const items = matches.map((name) => element("li", name));
  if (search.value.trim() && !matches.some((name) => words(name) === typed)) {
    matches.push(search.value.trim());
    items.push(element("li", `Add the new class “${search.value.trim()}”`));
  }
  selected = Math.max(0, Math.min(selected, items.length - 1));
  items.forEach((item, index) => {
    item.id = `match-${index}`;
    item.setAttribute("role", "option");
    item.setAttribute("aria-selected", index === selected);
    item.addEventListener("click", () => answer(matches[index]));
  });
  byId("matches").replaceChildren(...items);
  byId("matches").hidden = !items.length;
  search.setAttribute("aria-expanded", items.length > 0);
  search.setAttribute("aria-activedescendant", items[selected]?.id ?? "");
  items[selected]?.scrollIntoView({ block: "nearest" });
}

function clearSearch() {
  search.value = "";
  search.blur();
  renderMatches();
}

function onSearchKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    selected += step;
    renderMatches();
  } else if (event.key === "Enter" && matches.length && !event.repeat) {
    answer(matches[selected]);
  } else if (event.key === "Escape") {
    clearSearch();
  }
}

function onKey(event) {
  if (!state || event.isComposing) return;
  if (event.target === search) return onSearchKey(event);
  if (event.repeat) return; // a key that is held down must not label texts that nobody has read
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier) {
    if (event.key === "z") undo();
  } else if (event.key === "ArrowLeft") {
    undo();
  } else if (event.key === "ArrowRight") {
    skip();
  } else if (/^[1-9]$/.test(event.key) && shown?.suggestions.length) {
    if (event.key <= shown.suggestions.length) answer(shown.suggestions[event.key - 1]);
  } else if (/^\S$/u.test(event.key)) {
    if (event.key === "/") event.preventDefault();
    search.focus(); // the character goes to the box
  }
}

document.addEventListener("keydown", onKey);
search.addEventListener("input", () => {
  selected = 0;
  renderMatches();
});
byId("undo").addEventListener("click", undo);
byId("skip").addEventListener("click", skip);

while (true) {
  if (!isSaving && (!state || !document.hidden)) await request("state");
  await new Promise((resolve) => setTimeout(resolve, shown ? POLL_MILLISECONDS : POLL_MILLISECONDS / 5));
}
