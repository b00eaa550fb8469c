"""The Streamlit dashboard. It shows what the trainer made, and starts its commands."""
