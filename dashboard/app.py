"""The frame around the pages."""

import streamlit as st

from dashboard.widgets import guarded

PAGES = ("runs", "inspect", "shaft", "views", "compare", "toy")
LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 150 32"><g fill="none" stroke="#2b83cf" stroke-width="3">
<circle cx="16" cy="16" r="12"/><path d="M9 16h14M9 12v8M23 12v8" stroke-width="2"/></g>
<text x="36" y="23" font-family="sans-serif" font-size="19" font-weight="bold" fill="#2b83cf"
textLength="112" lengthAdjust="spacingAndGlyphs">Fieldgauge</text></svg>"""
# While a page is recomputed, Streamlit leaves the previous elements in view. The previous verdict is hidden.
STYLE = """<style>.stMainBlockContainer {padding-top: 4.5rem; max-width: 1400px}
[data-stale=true] .verdict {visibility: hidden}</style>"""
# Streamlit changes page in several history entries, some of which pair the old page with the new page's query: Back
# would then open the Shaft page on another run or capsule. This keeps one entry for each click or key press.
HISTORY_SCRIPT = """<script>
if (!Object.hasOwn(history, "pushState")) {
  let mayPush = false;
  for (const type of ["mousedown", "click", "keydown"]) {
    addEventListener(type, (event) => { mayPush ||= 2 > event.detail; }, true);  // A double click counts once.
  }
  history.pushState = (...parameters) => {
    History.prototype[mayPush ? "pushState" : "replaceState"].apply(history, parameters);
    mayPush = false;
  };
}
</script>"""

st.set_page_config("Fieldgauge", LOGO.replace("0 0 150 32", "0 0 32 32"), "wide")
st.logo(LOGO, size="large")
st.html(STYLE)
st.html(HISTORY_SCRIPT, unsafe_allow_javascript=True)
pages = [st.Page(f"app_pages/{name}.py", title=name.capitalize()) for name in PAGES]
with guarded():
    st.navigation(pages, position="top").run()
