"""From files on disk to scaled feature windows. Nothing here knows of federation."""
