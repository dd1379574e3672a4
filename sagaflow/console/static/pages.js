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

async function refresh() {
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, { redirect: "error" });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!response.ok) throw new Error(response.statusText);
      page.dataset.refresh = fresh.getElementById("page").dataset.refresh;
      // A page that came with no live content is read again only for its banner.
      const parts = page.querySelectorAll("follows" in page.dataset ? "[data-live]" : "#health");
      for (const part of parts) {
        const next = fresh.getElementById(part.id);
        if (next && !isInUse(part) && markup(next) !== markup(part)) part.replaceWith(next);
      }
      if (!("follows" in fresh.getElementById("page").dataset)) delete page.dataset.follows;
      document.getElementById("behind")?.remove();
    }
  } catch {
    if ("follows" in page.dataset && !document.getElementById("behind")) {
      say("This page may be out of date: the session has ended, or the server is away.").id = "behind";
    }
  }
  schedule();
}

function schedule() {
  if (page.dataset.refresh) setTimeout(refresh, page.dataset.refresh * 1000);
}

function say(words) {
  const line = Object.assign(document.createElement("p"), { className: "notice", role: "status" });
  line.textContent = words;
  return document.getElementById("said").appendChild(line);
}

const typedIn = (form) => [...form.querySelectorAll("input:not([type=hidden], [name=stated])")];
const nameOf = (form) => [form.ariaLabel, form.elements.seen?.value].join();
const place = () => location.pathname + location.search;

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
  schedule();
  restoreDraft();
}
