"""The bundled tokenisers and extractors. They use only what `mailnb.plugin` offers anyone."""
