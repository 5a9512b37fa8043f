"""What DBSCAN and HDBSCAN share: the stored points, their window and their index."""
