// Cookies go to every port of a host, but localStorage belongs to one port. It keeps the session's secret path
// (see secret_path.py), and a key which shows that a form comes from the browser that signed in.
// Without this script, the pages ask for the password.
const KEY = "mailmcp-key";
const PATH = "mailmcp-path";
const prefixOf = (path) => path?.match(/^\/~[0-9a-f]{24}/)?.[0] ?? "";
const [here, known] = [location.pathname, localStorage.getItem(PATH)].map(prefixOf);
const { dataset } = document.currentScript;

if ("signedIn" in dataset) {
  localStorage.setItem(PATH, here);
} else if (known && known !== here && !("posted" in dataset)) {
  // A plain link comes without the cookie, so try again where the browser sends it.
  document.documentElement.hidden = true;
  location.replace(known + location.pathname.slice(here.length) + location.search + location.hash);
} else {
  document.addEventListener("DOMContentLoaded", () => {
    if (!document.querySelector("[name=password]")) return;
    // A new key for each session: another program may have served this port before.
    const bytes = crypto.getRandomValues(new Uint8Array(24));
    localStorage.setItem(KEY, Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(""));
  });
}

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post") formData.set("browser_key", localStorage.getItem(KEY) ?? "");
}, true);

// A server's own zone is mostly UTC, so a new person's is taken from the browser.
document.addEventListener("DOMContentLoaded", () => {
  const field = document.querySelector("input[name=zone][data-guess]");
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  if (field && !field.value && [...field.list.options].some(({ value }) => value === timeZone)) field.value = timeZone;
});
