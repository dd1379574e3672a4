// Keeps a page up to date, and keeps what was typed. Every page also works without it.
"use strict";

const DRAFT = "sagaflow.draft";
const page = document.getElementById("page");

// Never replaces what someone is typing in, has unfolded or has selected.
function isInUse(part) {
  const selection = getSelection();
  return (
    "touched" in part.dataset ||
    (part.contains(document.activeElement) && document.activeElement.matches("input")) ||
    part.querySelector("details[open]") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

// Django writes its CSRF token differently on each page.
const markup = (part) => part.innerHTML.replace(/name="csrf\w*" value="\w*"/g, "");

const nameOf = (form) => [form.ariaLabel, form.elements.seen?.value].join();
const offers = (part) => [...part.querySelectorAll("form")].map(nameOf).join("\n");
let outdated;

// A form stays tied to the run as it was read: what a person finds out is about that moment.
function swap(part, next) {
  const [before, after] = [offers(part), offers(next)];
  if (!isInUse(part) && !(before && after && before !== after)) {
    part.replaceWith(next);
  } else if (before !== after && !outdated) {
    outdated = Object.assign(document.createElement("p"), { className: "notice", role: "status" });
    const again = Object.assign(document.createElement("a"), { href: location, text: "Read it again" });
    outdated.append("The run has changed since these moves were offered. ", again);
    part.prepend(outdated);
  }
}

async function renew(what, parts) {
  const url = new URL(location);
  url.searchParams.set("renew", what);
  const response = await fetch(url, { redirect: "error" });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of page.querySelectorAll(parts)) {
    const next = fresh.getElementById(part.id);
    if (next && markup(next) !== markup(part)) swap(part, next);
  }
  return fresh.getElementById("page").dataset;
}

const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

async function followPage() {
  let behind;
  while (page.dataset.refresh) {
    await sleep(page.dataset.refresh);
    if (document.hidden) continue;
    try {
      page.dataset.refresh = (await renew("page", "[data-live]")).refresh;
      behind = behind?.remove();
    } catch {
      behind ??= say("This page may be out of date: the session has ended, or the server is away.");
    }
  }
}

async function followBanner() {
  for (;;) {
    await sleep("checking" in page.dataset ? 1 : 30);
    const fresh = document.hidden ? {} : await renew("banner", "#health").catch(() => ({}));
    page.toggleAttribute("data-checking", "checking" in fresh);
  }
}

function say(words) {
  const line = Object.assign(document.createElement("p"), { className: "notice", role: "status" });
  line.textContent = words;
  return document.getElementById("said").appendChild(line);
}

const typedIn = (form) => [...form.querySelectorAll("input:not([type=hidden], [name=stated])")];
const place = () => `${location.pathname}?${new URLSearchParams(location.search)}`;

// A sign-in or an error may answer the form. The draft then waits in this tab for the page.
function keepDraft({ target: form }) {
  if (form.method !== "post") return;
  const typed = typedIn(form).map((f) => [f.name, f.type === "checkbox" ? f.checked : f.value]);
  sessionStorage.setItem(DRAFT, JSON.stringify({ place: place(), form: nameOf(form), typed }));
}

function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  const answered = "answered" in page.dataset;
  if (!draft || "unavailable" in page.dataset || !(answered || draft.place === place())) return;
  sessionStorage.removeItem(DRAFT);
  if (answered) return;
  const form = [...page.querySelectorAll("form")].find((each) => nameOf(each) === draft.form);
  if (form) {
    const typed = new Map(draft.typed);
    for (const field of typedIn(form)) {
      field[field.type === "checkbox" ? "checked" : "value"] = typed.get(field.name) ?? "";
    }
    touch(form);
    say(`“${form.ariaLabel}” did not go through. What you typed is back in its form.`);
  } else {
    const texts = draft.typed.filter(([, text]) => text && text !== true);
    const typed = texts.map((pair) => pair.join(": ")).join("; ");
    say(`The form that you sent got no answer, and is no longer offered. ${typed && "You typed " + typed}`);
  }
}

function touch(element) {
  element.closest("[data-live]")?.setAttribute("data-touched", "");
}

if (page) {
  page.addEventListener("input", (event) => touch(event.target));
  page.addEventListener("submit", keepDraft);
  followPage();
  followBanner();
  restoreDraft();
}
