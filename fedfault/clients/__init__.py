"""The ClientApp: what runs at a site."""
