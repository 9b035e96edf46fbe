"""The ServerApp: what runs in the cloud."""
